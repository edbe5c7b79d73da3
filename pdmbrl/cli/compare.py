"""`pdmbrl compare`"""

from dataclasses import asdict

from pdmbrl.cli.command import Command, Outcome
from pdmbrl.config.compare import CompareConfig


def run(config: CompareConfig) -> Outcome:
    from pdmbrl.pipeline.comparing import compare

    result = compare(config)
    return Outcome(
        {"rows": [asdict(row) for row in result.rows], "releasable": result.releasable, "out": result.out},
        f"{result.table}\nThe tables and the plot are in {result.out}.",
    )


COMMAND = Command(
    CompareConfig, run, examples=("runs=runs/study", "runs=runs/study releasable=true out=report")
)
