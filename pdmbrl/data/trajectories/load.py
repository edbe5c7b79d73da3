"""The one way in: a path or a name gives validated trajectories."""

import difflib
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import pyarrow as pa

from pdmbrl.common.errors import UserError
from pdmbrl.data.roles import ColumnMapping
from pdmbrl.data.tables.reading import Reading
from pdmbrl.data.trajectories.dataset import Trajectories
from pdmbrl.data.trajectories.demo import demo_by_name
from pdmbrl.data.trajectories.episodes import Steps, assemble
from pdmbrl.data.trajectories.hdf5 import read_hdf5
from pdmbrl.data.trajectories.minari import HDF5_NAME, METADATA_NAME, data_folder, read_minari
from pdmbrl.data.trajectories.named import D4RL_NAMES, d4rl_env, d4rl_path, minari_path, minari_root
from pdmbrl.data.trajectories.npz import read_npz
from pdmbrl.data.trajectories.step_table import read_step_table

FORMATS = "HDF5, NPZ, CSV, TSV or Parquet"
_UNSUPPORTED = {
    b"\x80\x02": "a pickle, which could run code and is never opened",
    b"\x80\x03": "a pickle, which could run code and is never opened",
    b"\x80\x04": "a pickle, which could run code and is never opened",
    b"\x80\x05": "a pickle, which could run code and is never opened",
    b"\x93NUMPY": "a single array, without names",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"ARROW1": "a bare Arrow file",
    b'{"': "JSON",
    b"[{": "JSON",
}


def load_trajectories(
    dataset: str | Path | None,
    columns: ColumnMapping | None = None,
    *,
    env: str | None = None,
    encoding: str | None = None,
    date_format: str | None = None,
) -> Trajectories:
    """Read and validate a dataset. Its format is told from its content.

    Args:
        dataset: a file, a Minari folder or id, a D4RL name, or a name of the demo (None is `demo`).
        columns: the file's own names for roles such as `obs` and `user`, where they are not the usual ones.
            Its key `episode_length` ends episodes after that many steps, in a file that records no time-outs.
        env: the environment. Its time limit does the same, where that key is not given.
    """
    columns = dict(columns or {})
    episode_length = _episode_length(columns.pop("episode_length", None))
    name = "demo" if dataset is None else str(dataset)
    with _reading(name):
        path = Path(name).expanduser()
        if not _holds_data(path):
            if (demo := demo_by_name(name)) is not None:
                if columns:
                    raise UserError(f"The demo has no columns to map. Remove columns.{next(iter(columns))}.")
                return demo
            path = d4rl_path(name) if name in D4RL_NAMES else minari_path(name) or _missing(name, path)
    with _reading(str(path)):
        steps = _read(path, columns, Reading(encoding, date_format))
    pa.default_memory_pool().release_unused()
    if name in D4RL_NAMES:
        steps.recorded_env_id = steps.recorded_env_id or d4rl_env(name)
    return assemble(steps, env, episode_length)


def _episode_length(setting: object) -> int | None:
    if setting is None:
        return None
    if not str(setting).isdecimal() or int(str(setting)) < 1:
        raise UserError(f"columns.episode_length is {setting}. Set it to a positive number of steps.")
    return int(str(setting))


def _holds_data(path: Path) -> bool:
    """A folder that merely shares a dataset's name, such as `demo`, does not hide it."""
    return path.is_file() or data_folder(path) is not None


def _read(path: Path, columns: ColumnMapping | None, reading: Reading) -> Steps:
    if path.is_dir() or path.name in (HDF5_NAME, METADATA_NAME):
        folder = data_folder(path) if path.is_dir() else path.parent
        if folder is not None and (path.name != HDF5_NAME or _has_episode_groups(path)):
            return read_minari(folder, columns)
    with path.open("rb") as file:
        start = file.read(8)
    if not start:
        raise UserError(f"{path} is empty. Copy or export it again.")
    if start.startswith(b"\x89HDF") or h5py.is_hdf5(path):
        return read_hdf5(path, columns)
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return read_npz(path, columns)
    for magic, what in _UNSUPPORTED.items():
        if start.startswith(magic):
            raise UserError(f"{path} is {what}. Save the data as {FORMATS}.")
    return read_step_table(path, columns, reading)


def _has_episode_groups(path: Path) -> bool:
    with h5py.File(path, "r") as file:
        return "episode_0" in file


def _missing(name: str, path: Path) -> Path:
    if path.is_dir():
        raise UserError(f"{name} is a folder, but not a Minari dataset. Name a file in {FORMATS}.")
    if path.exists():
        raise UserError(f"{name} is not a regular file. Save the data to one first.")
    siblings = [str(path.with_name(p.name)) for p in path.parent.iterdir()] if path.parent.is_dir() else []
    similar = difflib.get_close_matches(name, [*siblings, *D4RL_NAMES, "demo"], n=1, cutoff=0.8)
    raise UserError(
        f"The dataset {name} does not exist: it is no file, D4RL name or Minari id in {minari_root()}. "
        + (f"Did you mean {similar[0]}?" if similar else "Check the path.")
    )


@contextmanager
def _reading(source: str) -> Iterator[None]:
    """Turn what the format libraries raise on a bad file into one message."""
    try:
        yield
    except UserError:
        raise
    except PermissionError as error:
        raise UserError(f"Cannot read {source}: permission denied. Check who may read it.") from error
    except MemoryError as error:
        raise UserError(f"{source} does not fit in this machine's memory. Use fewer episodes.") from error
    except (
        *(OSError, EOFError, ValueError, KeyError, TypeError, RuntimeError),
        *(zipfile.BadZipFile, zlib.error, pa.ArrowException),
    ) as error:
        raise UserError(f"{source} is truncated or damaged ({error}). Copy or export it again.") from error
