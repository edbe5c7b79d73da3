"""`pdmbrl synthesize`"""

import shlex
from dataclasses import asdict

from pdmbrl.cli.command import Command, Outcome
from pdmbrl.config.synthesize import SynthesizeConfig


def run(config: SynthesizeConfig) -> Outcome:
    from pdmbrl.pipeline.synthesizing import synthesize

    result = synthesize(config)
    returns = "" if result.mean_return is None else f", mean return {result.mean_return:.4g}"
    return Outcome(
        asdict(result),
        f"Wrote {result.episodes:,} made-up episodes ({result.transitions:,} steps{returns}) to "
        f"{result.out}. Their guarantee is in {result.statement}.\n"
        f"To train on them: pdmbrl train {shlex.quote(f'config={result.keys}')}",
    )


COMMAND = Command(
    SynthesizeConfig,
    run,
    examples=("run=runs/first out=made_up.csv", "run=runs/first episodes=200 out=made_up.hdf5"),
)
