"""`pdmbrl evaluate`"""

import shlex
from dataclasses import asdict

from pdmbrl.cli.command import Command, Outcome
from pdmbrl.config.evaluate import EvaluateConfig


def run(config: EvaluateConfig) -> Outcome:
    from pdmbrl.reports.evaluation import evaluate

    result = evaluate(config)
    error = "" if result.standard_error is None else f" (standard error {result.standard_error:.1f})"
    figure = (
        f"{result.mean_return:.1f}{error} over {result.episodes} episodes of {result.mean_length:.0f} steps"
    )
    if result.source == "environment":
        lines = [f"Mean return in {result.env}: {figure}."]
    else:
        lines = [
            "There is no environment to play the policy in, so its return is not measured. A world model's "
            "opinion of a policy that was learned in it can be far off, in either direction.",
            f"To judge it from logs: pdmbrl estimate run={shlex.quote(str(config.run))} dataset=OTHER_LOGS",
            "With a simulator, give env=ID. The model's opinion is in the output of json=true.",
        ]
    if result.normalised_score is not None:
        lines.append(f"Normalised score: {result.normalised_score:.1f} (0 is random, 100 is D4RL's expert).")
    return Outcome(asdict(result), "\n".join(lines))


COMMAND = Command(
    EvaluateConfig, run, examples=("run=runs/first", "run=runs/first env=Pendulum-v1 episodes=20")
)
