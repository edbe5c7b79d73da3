"""`pdmbrl compare`"""

from dataclasses import asdict

from pdmbrl.cli.command import Command, Outcome
from pdmbrl.common.errors import UserError
from pdmbrl.config.compare import CompareConfig


def run(config: CompareConfig) -> Outcome:
    from pdmbrl.reports.comparison import compare

    result = compare(config, _data_mean)
    return Outcome(
        {"rows": [asdict(row) for row in result.rows], "releasable": result.releasable, "out": result.out},
        f"{result.table}\nThe tables and the plot are in {result.out}.",
    )


def _data_mean(dataset: str, columns: dict[str, str] | None, env: str | None) -> float | None:
    from pdmbrl.common.console import warn
    from pdmbrl.data.trajectories.load import load_trajectories

    try:
        returns = load_trajectories(dataset, columns, env=env).returns()
    except UserError as error:
        warn(f"The data's mean is left out. {error}")
        return None
    return None if returns is None else float(returns.mean())


COMMAND = Command(
    CompareConfig, run, examples=("runs=runs/study", "runs=runs/study releasable=true out=report")
)
