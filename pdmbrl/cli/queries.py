"""`pdmbrl queries`"""

import shlex
from dataclasses import asdict

from pdmbrl.cli.command import Command, Outcome
from pdmbrl.config.queries import QueriesConfig


def run(config: QueriesConfig) -> Outcome:
    from pdmbrl.rewards.labelling.queries import make_queries

    result = make_queries(config)
    if result.labels is None:
        pages = result.page if len(result.pages) == 1 else f"one of the {len(result.pages)} HTML pages each"
        step = f"Send {pages} to your labellers, and put the files that they save in {result.out}."
    else:
        step = f"{config.users:,} simulated users labelled them in {result.labels}."
    command = f"pdmbrl reward preferences={shlex.quote(str(result.out))} privacy.epsilon=3 out=runs/reward"
    return Outcome(asdict(result), f"Drew {result.pairs:,} pairs of segments. {step} Then run:\n  {command}")


COMMAND = Command(
    QueriesConfig,
    run,
    examples=(
        "run=runs/model pairs=500 \"goal='Stay upright'\" out=runs/queries",
        "run=runs/model users=500 out=runs/simulated",
    ),
)
