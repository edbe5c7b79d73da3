"""The one way in: a path or a name gives validated trajectories."""

from pathlib import Path

from pdmbrl.common.errors import UserError
from pdmbrl.data.demo import demo_by_name
from pdmbrl.data.episodes import assemble
from pdmbrl.data.hdf5 import read_hdf5
from pdmbrl.data.roles import ColumnMapping
from pdmbrl.data.trajectories import Trajectories


def load_trajectories(
    dataset: str | Path | None,
    columns: ColumnMapping | None = None,
    *,
    env: str | None = None,
    episode_length: int | None = None,
) -> Trajectories:
    """Read a dataset. None is the built-in demo.

    Pass the user's `env` and `episode_length`: they place the episode ends of a file without time-outs.
    """
    name = "demo" if dataset is None else str(dataset)
    path = Path(name).expanduser()
    if path.is_file():
        return assemble(read_hdf5(path, columns), env, episode_length)
    if (demo := demo_by_name(name)) is not None:
        return demo
    raise UserError(f"There is no dataset {name}. Check the path.")
