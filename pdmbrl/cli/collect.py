"""`pdmbrl collect`"""

from dataclasses import asdict

from pdmbrl.cli.command import Command, Outcome
from pdmbrl.config.collect import CollectConfig


def run(config: CollectConfig) -> Outcome:
    from pdmbrl.data.collecting.collect import collect

    result = collect(config)
    return Outcome(
        asdict(result),
        f"Wrote {result.episodes:,} episodes ({result.transitions:,} steps, mean return "
        f"{result.mean_return:.1f}) to {result.out}.",
    )


COMMAND = Command(
    CollectConfig,
    run,
    examples=(
        "env=Pendulum-v1 episodes=500 out=random.hdf5",
        "env=Pendulum-v1 behaviour=medium out=medium-v0 replay_out=replay-v0",
        "env=Hopper-v5 behaviour=sac_hopper.zip noise=0.1 out=hopper.hdf5",
    ),
)
