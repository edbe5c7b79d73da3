"""An estimate's data, read so that it has the digests which the estimate or the judged run stored."""

from contextlib import suppress
from dataclasses import replace

from pdmbrl.common.errors import UserError
from pdmbrl.config.inspect import InspectConfig
from pdmbrl.data.trajectories.dataset import Trajectories
from pdmbrl.data.trajectories.load import DataSource
from pdmbrl.data.trajectories.memory import rereadable
from pdmbrl.migrations.readings import reads_leniently, with_original_reading
from pdmbrl.pipeline.reading import read_data
from pdmbrl.pipeline.setting_aside import split_digest
from pdmbrl.runs.lifecycle import Start


def read_for_estimate(
    reading: InspectConfig, given: DataSource | None, resumed: Start | None, judged: Start | None
) -> Trajectories:
    """`resumed` is how this estimate began, and `judged` how the run did."""
    if reads_leniently(resumed):
        return read_data(with_original_reading(reading, resumed), given)
    if judged and reads_leniently(judged) and (aside := judged.facts.get("aside")):
        given = rereadable(given)
        # The coins follow that run's units. Final observations have no part in them.
        own = replace(reading, columns={"final_obs": "drop"} | (reading.columns or {}))
        with suppress(UserError):
            if split_digest(data := read_data(with_original_reading(own, judged), given)) == aside["digest"]:
                return data
    return read_data(reading, given)
