"""Trajectories written to a new file or folder. It appears whole or not at all, and replaces nothing."""

import os
from collections.abc import Callable, Iterator, Mapping
from itertools import zip_longest
from pathlib import Path
from typing import Any

import gymnasium as gym
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from numpy.typing import NDArray

from pdmbrl.common.destinations import refuse_inside_release
from pdmbrl.common.errors import UserError
from pdmbrl.data.trajectories.dataset import Flags, Trajectories, plain_schema, row_blocks
from pdmbrl.data.trajectories.hdf5 import BOUND_KEYS
from pdmbrl.data.trajectories.minari import ENV_KEY
from pdmbrl.data.trajectories.named import minari_root, staging
from pdmbrl.tasks.envs import DM_CONTROL_PREFIX
from pdmbrl.tasks.structure import Structure

FORMAT_OF_SUFFIX = {".hdf5": "d4rl", ".h5": "d4rl", ".npz": "npz", ".csv": "csv", ".parquet": "parquet"}
_ROLES = {
    "observations": "obs",
    "actions": "action",
    "rewards": "reward",
    "next_observations": "next_obs",
    "terminals": "terminated",
    "timeouts": "truncated",
    "user": "user",
}


def check_destination(path: str | Path, format: str = "auto") -> tuple[Path, str]:
    """The path and the format that `write_dataset` would use, if it could write there."""
    path = Path(path).expanduser()
    refuse_inside_release(path)
    if format == "auto":
        format = FORMAT_OF_SUFFIX.get(path.suffix.lower(), "") if path.suffix else "minari"
    if format not in _WRITERS:
        raise UserError(
            f"The format of {path} is not known. End its name in {', '.join(FORMAT_OF_SUFFIX)}, give a "
            f"folder's name for Minari, or set format to one of {', '.join(_WRITERS)}."
        )
    if os.path.lexists(path) and not (format == "minari" and path.is_dir() and not any(path.iterdir())):
        raise UserError(f"{path} exists already, and is never overwritten. Choose another `out`.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise UserError(f"Cannot write {path}: {folder} is not a writable folder. Choose another `out`.")
    return path, format


def write_dataset(trajectories: Trajectories, path: str | Path, format: str = "auto") -> Path:
    """Write `d4rl`, `minari`, `npz`, `csv` or `parquet`. `auto` goes by the suffix, and none means Minari."""
    path, format = check_destination(path, format)
    try:
        with staging(path.absolute()) as folder:
            _WRITERS[format](trajectories, folder / "dataset", path)
            check_destination(path, format)
            (folder / "dataset").replace(path.absolute())
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error}. Free some space, or choose another `out`.") from error
    return path


def _time_outs(data: Trajectories) -> Flags:
    ends = np.zeros(data.steps, dtype=bool)
    ends[data.last_rows] = True
    return ends & ~data.terminated


def _arrays(data: Trajectories) -> dict[str, NDArray[Any]]:
    arrays: dict[str, NDArray[Any] | None] = {
        "observations": data.observations,
        "actions": data.actions.astype(np.int64) if data.discrete_actions else data.actions,
        "rewards": data.rewards,
        "next_observations": data.next_observations if data.has_next.all() else None,
        "terminals": data.terminated,
        "timeouts": _time_outs(data),
        "user": None if data.owners is None else np.repeat(data.owners, data.lengths),
    }
    return {key: array for key, array in arrays.items() if array is not None}


def _write_d4rl(data: Trajectories, path: Path, destination: Path) -> None:
    with h5py.File(path, "w") as file:
        file.update(_arrays(data))
        if data.recorded_env_id:
            file.attrs[ENV_KEY] = data.recorded_env_id
        if data.action_bounds:
            file.attrs.update(zip(BOUND_KEYS, data.action_bounds, strict=True))


def _write_npz(data: Trajectories, path: Path, destination: Path) -> None:
    arrays: dict[str, Any] = {ENV_KEY: data.recorded_env_id} if data.recorded_env_id else {}
    arrays.update(_arrays(data))
    with path.open("wb") as file:
        np.savez(file, **arrays)


def table_names(data: Trajectories) -> dict[str, list[str]]:
    """By role, the columns that a table of `data` has: its own names where it has any, and none twice."""
    schema, arrays = plain_schema(data), _arrays(data)
    seen, taken = ([column.name for column in side] for side in (schema.observations, schema.actions))
    wanted = {"obs": seen, "action": taken, "episode": ["episode"], "step": ["step"]}
    if data.outcome and not data.step_rewards:
        wanted["outcome"] = [data.outcome]
        del arrays["rewards"]
    for key, role in _ROLES.items():
        if key in arrays and role not in wanted:
            wanted[role] = [f"next_{name}" for name in seen] if role == "next_obs" else [role]
    used: set[str] = set()

    def free(name: str) -> str:
        while name.casefold() in used:
            name += "_2"
        used.add(name.casefold())
        return name

    names = {role: list(map(free, group)) for role, group in wanted.items()}
    return {role: names[role] for role in ("episode", "step", *wanted)}


def _table_batches(data: Trajectories) -> Iterator[pa.RecordBatch]:
    names = table_names(data)
    arrays = {_ROLES[key]: array for key, array in _arrays(data).items()}
    arrays["episode"] = np.repeat(np.arange(data.episodes), data.lengths)
    arrays["step"] = np.arange(data.steps) - data.offsets[arrays["episode"]]
    if "outcome" in names:
        arrays["outcome"] = np.where(data.terminated, arrays["reward"], np.float32(np.nan))
    own = {"obs": data.observation_names, "next_obs": data.observation_names, "action": data.action_names}
    for rows in row_blocks(data.steps, data.observation_dim):
        columns = {}
        for role, group in names.items():
            parts = arrays[role][rows].reshape(-1, len(group)).T
            for name, part, known in zip_longest(group, parts, own.get(role, ())):
                columns[name] = _cells(part, data.spellings.get(known))
        yield pa.RecordBatch.from_pydict(columns)


def _cells(values: NDArray[Any], spellings: Mapping[float, str] | None) -> pa.Array:
    """NaN is a blank, and so is a code that has no spelling."""
    if spellings is None:
        return pa.array(values, from_pandas=True)
    return pa.array(list(map(spellings.get, values.tolist())), pa.string())


def _table_writer(open_writer: Callable[[str, pa.Schema], Any]) -> Callable[[Trajectories, Path, Path], None]:
    def write(data: Trajectories, path: Path, destination: Path) -> None:
        with open_writer(str(path), next(_table_batches(data)).schema) as writer:
            for batch in _table_batches(data):
                writer.write_batch(batch)

    return write


def _own_space(
    structure: Structure | None, low: Any, high: Any, width: int
) -> tuple[gym.Space[Any], Callable[[NDArray[Any]], Any]]:
    """The space to state, and what turns rows of columns into a batch of its values."""
    if structure is None or not structure.is_declared or structure.is_vector:
        return gym.spaces.Box(low, high, (width,)), np.asarray
    return structure.space, structure.values


def _write_minari(data: Trajectories, path: Path, destination: Path) -> None:
    import minari
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    rewards, time_outs = data.rewards, _time_outs(data)
    if rewards is None or data.discrete_actions or not data.has_next.all():
        raise UserError(
            "Writing Minari's layout needs rewards, continuous actions and each episode's final observation. "
            "Choose another format."
        )
    low, high = data.action_bounds or (-np.inf, np.inf)
    env_id = data.recorded_env_id or ""
    # dm_control's specs cannot be stored, and describe observations that are not flat.
    is_dm_control = env_id.startswith(DM_CONTROL_PREFIX)
    spec = None if is_dm_control else gym.registry.get(env_id)
    observation_space, observed = _own_space(
        None if is_dm_control else data.observation_space, -np.inf, np.inf, data.observation_dim
    )
    action_space, taken = _own_space(data.action_space, low, high, data.action_dim)
    path.mkdir()
    storage = MinariStorage.new(
        path / "data",
        observation_space=observation_space,
        action_space=action_space,
        env_spec=spec if spec and isinstance(spec.entry_point, str) else None,
    )
    storage.update_episodes(
        EpisodeBuffer(
            observations=observed(np.vstack([data.observations[rows], data.next_observations[rows][-1:]])),
            actions=taken(data.actions[rows]),
            rewards=list(rewards[rows]),
            terminations=list(data.terminated[rows]),
            truncations=list(time_outs[rows]),
        )
        for rows in map(slice, data.offsets[:-1], data.offsets[1:])
    )
    if data.owners is not None:
        storage.update_episode_metadata([{"user": int(owner)} for owner in data.owners])
    folder, root = destination.resolve(), minari_root().resolve()
    name = folder.relative_to(root).as_posix() if folder.is_relative_to(root) else folder.name
    storage.update_metadata({"dataset_id": name, "minari_version": minari.__version__, ENV_KEY: env_id})


_WRITERS: dict[str, Callable[[Trajectories, Path, Path], None]] = {
    "d4rl": _write_d4rl,
    "minari": _write_minari,
    "npz": _write_npz,
    "csv": _table_writer(pyarrow.csv.CSVWriter),
    "parquet": _table_writer(pyarrow.parquet.ParquetWriter),
}
