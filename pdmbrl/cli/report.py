"""`pdmbrl report`"""

from dataclasses import asdict

from pdmbrl.cli.command import Command, Outcome
from pdmbrl.config.estimate import ReportConfig


def run(config: ReportConfig) -> Outcome:
    from pdmbrl.pipeline.reporting import report

    result = report(config)
    caution = "" if result.releasable else " Do not publish it."
    return Outcome(asdict(result), f"The report is in {result.out}.{caution}")


COMMAND = Command(ReportConfig, run, examples=("run=runs/1", "run=runs/1 ledger=true out=for_the_board.html"))
