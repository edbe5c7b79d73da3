"""`pdmbrl export`"""

from dataclasses import asdict

from pdmbrl.cli.command import Command, Outcome
from pdmbrl.config.export import ExportConfig


def run(config: ExportConfig) -> Outcome:
    from pdmbrl.policy.export import export_policy

    result = export_policy(config)
    interface = (
        "It takes each observation, and gives each action, under its own name. Its last output marks rows "
        "that held an unknown value"
        if result.by_name
        else f"It maps float32 `observations` [batch, {result.observation_dim}] to `actions` "
        f"[batch, {result.action_dim}], in the task's units"
    )
    return Outcome(
        asdict(result),
        f"Wrote {result.out}. {interface}.\nIts columns are in {result.schema}, and its guarantee is in "
        f"{result.statement}.",
    )


COMMAND = Command(
    ExportConfig, run, examples=("run=runs/first", "run=runs/first format=torch out=policy.pt2")
)
