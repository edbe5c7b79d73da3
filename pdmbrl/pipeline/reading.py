"""A command's trajectories, whether its settings name them or its caller passes them."""

from collections.abc import Sequence

from pdmbrl.common.errors import UserError
from pdmbrl.config.inspect import InspectConfig
from pdmbrl.config.ledger import LedgerConfig
from pdmbrl.config.schema_keys import reading_keys
from pdmbrl.config.train import TrainConfig
from pdmbrl.data.tables.reading import reads_as_earlier
from pdmbrl.data.trajectories.dataset import Trajectories
from pdmbrl.data.trajectories.load import DataSource, load_trajectories
from pdmbrl.migrations.categories import with_earlier_stand_ins


def read_data(
    config: TrainConfig | InspectConfig | LedgerConfig,
    data: DataSource | None = None,
    env: str | None = None,
    measures: Sequence[str] = (),
    group: str | None = None,
) -> Trajectories:
    """The trajectories that `config` names, or else `data`, read with the config's keys."""
    if data is not None and config.dataset is not None:
        raise UserError("`data` and `dataset` both give the trajectories. Leave one of them out.")
    found = load_trajectories(
        config.dataset if data is None else data,
        reading_keys(config),
        env=env or config.env,
        encoding=config.encoding,
        date_format=config.date_format,
        measures=measures,
        group=group,
    )
    return with_earlier_stand_ins(found) if reads_as_earlier(config.columns) else found
