"""`pdmbrl compare`: the report on a folder of runs, joined with the one figure that needs their data."""

from pdmbrl.common.console import warn
from pdmbrl.common.errors import UserError
from pdmbrl.config.compare import CompareConfig
from pdmbrl.config.inspect import InspectConfig
from pdmbrl.data.trajectories.load import load_trajectories
from pdmbrl.migrations.readings import with_original_reading
from pdmbrl.pipeline.resuming import saved_start
from pdmbrl.reports import comparison
from pdmbrl.reports.comparison import Comparison
from pdmbrl.reports.found_runs import DataSource


def compare(config: CompareConfig) -> Comparison:
    """Evaluate every finished training run in a folder, and tabulate the returns over seeds.

    It writes comparison.md, comparison.csv and comparison.png, and spends no budget. Unless
    `config.releasable` is set, it also reads the datasets of your own runs for their mean return, which is
    not private. It never opens a dataset that only a stranger's run names.

    Args:
        config: the folder of runs, the number of episodes, and where to write.

    Returns:
        The rows, their Markdown table, the folder that was written, and whether it may be published.

    Raises:
        UserError: if the folder holds no finished run, a run is damaged, or a stranger's run names an
            environment's module that `config.env` does not.
    """
    CompareConfig.require(config)
    return comparison.compare(config, _data_mean)


def _data_mean(source: DataSource) -> float | None:
    reading = with_original_reading(InspectConfig(columns=source.columns), saved_start(source.run))
    try:
        returns = load_trajectories(
            source.dataset,
            reading.columns,
            env=source.env,
            encoding=source.encoding,
            date_format=source.date_format,
        ).returns()
    except UserError as error:
        warn(f"The data's mean is left out. {error}")
        return None
    return None if returns is None else float(returns.mean())
