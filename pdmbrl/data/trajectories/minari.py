"""Minari datasets, read from their files, so that neither Minari's version nor the environment matters."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.dataset

from pdmbrl.common.errors import UserError
from pdmbrl.data.limits import check_shape
from pdmbrl.data.roles import ABSENT, ColumnMapping, listed, role_of_key, usual_role
from pdmbrl.data.spellings import refuse_two_spellings
from pdmbrl.data.trajectories.arrays import as_text
from pdmbrl.data.trajectories.dataset import Floats
from pdmbrl.data.trajectories.env_spec import own_settings, reference_returns
from pdmbrl.data.trajectories.episodes import Steps, ends_from_lengths
from pdmbrl.data.trajectories.fields import Field
from pdmbrl.data.trajectories.hdf5 import field_at, open_hdf5

HDF5_NAME, METADATA_NAME = "main_data.hdf5", "metadata.json"
ENV_KEY = "env_id"  # for environments whose spec Minari cannot store


@dataclass(frozen=True)
class _Leaf:
    """One array of a possibly nested space: where it is stored, and the space's description."""

    path: tuple[str, ...]
    space: Mapping[str, Any]

    @property
    def width(self) -> int:
        """Discrete observations become one-hot, as in `gymnasium.spaces.flatten`."""
        if self.space["type"] == "Discrete":
            return int(self.space["n"]) if self.path[0] == "observations" else 1
        return int(np.prod(self.space.get("shape", self.space.get("n", len(self.space.get("nvec", ()))))))


@dataclass(frozen=True)
class _Episode:
    steps: int
    open: Callable[[], Callable[[tuple[str, ...]], Field]]
    """Gives a function from a path, such as ("observations", "position"), to the array there."""
    attributes: Mapping[str, Any]


_Episodes: TypeAlias = list[_Episode]


def data_folder(path: Path) -> Path | None:
    """The folder that holds the files of the Minari dataset at `path`, if it is one."""
    for folder in (path / "data", path):
        if (folder / HDF5_NAME).is_file() or (folder / METADATA_NAME).is_file():
            return folder
    return None


def read_minari(folder: Path, columns: ColumnMapping | None) -> Steps:
    source = str(folder.parent if folder.name == "data" else folder)
    metadata = json.loads((folder / METADATA_NAME).read_bytes()) if (folder / METADATA_NAME).exists() else {}
    with ExitStack() as stack:
        if metadata.get("data_format", "hdf5") == "hdf5":
            file = stack.enter_context(open_hdf5(folder / HDF5_NAME))
            metadata = {**file.attrs, **metadata}  # up to 0.4, the metadata is in the file
            episodes = _hdf5_episodes(source, file)
        else:
            episodes = _arrow_episodes(source, folder, metadata["data_format"])
        if len(episodes) != (expected := metadata.get("total_episodes", len(episodes))):
            raise UserError(
                f"{source} holds {len(episodes)} episodes, but its 'total_episodes' is {expected}: "
                "it is incomplete. Copy or download it again."
            )
        steps = _read_episodes(source, [episode for episode in episodes if episode.steps], metadata, columns)
    spec = json.loads(as_text(metadata.get("env_spec") or "{}")) or {}
    steps.recorded_env_id = spec.get("id") or metadata.get(ENV_KEY)
    steps.reference_returns = reference_returns(metadata.get("ref_min_score"), metadata.get("ref_max_score"))
    steps.env_settings, left_out = own_settings(spec)
    if left_out:
        steps.warnings.append(
            f"Only settings that are numbers are taken from a dataset, so {spec['id']} is made without "
            f"{listed(left_out)}, which the data was recorded with."
        )
    return steps


def _read_episodes(
    source: str, episodes: _Episodes, metadata: Mapping[str, Any], columns: ColumnMapping | None
) -> Steps:
    leaves = {}
    for key, space_key in (("observations", "observation_space"), ("actions", "action_space")):
        if space_key not in metadata:
            raise UserError(f"{source}: the metadata has no {space_key!r}. Save it again with Minari.")
        leaves[key] = list(_leaves(source, (key,), json.loads(as_text(metadata[space_key]))))
    lengths = np.array([episode.steps for episode in episodes], dtype=np.int64)
    observation_dim, action_dim = (sum(leaf.width for leaf in leaves[key]) for key in leaves)
    check_shape(source, total := int(lengths.sum()), observation_dim, action_dim)
    observations, following = (np.empty((total, observation_dim), np.float32) for _ in range(2))
    actions, rewards = np.empty((total, action_dim), np.float32), np.empty((total, 1), np.float32)
    flags = {"terminated": np.empty(total, dtype=bool), "truncated": np.empty(total, dtype=bool)}
    for episode, stop in zip(episodes, np.cumsum(lengths), strict=True):
        rows, field = slice(stop - episode.steps, stop), episode.open()
        states = np.hstack(
            [_values(field(leaf.path), leaf, episode.steps + 1) for leaf in leaves["observations"]]
        )
        observations[rows], following[rows] = states[:-1], states[1:]
        actions[rows] = np.hstack(
            [_values(field(leaf.path), leaf, episode.steps) for leaf in leaves["actions"]]
        )
        field(("rewards",)).floats(rewards[rows])
        for role, key in (("terminated", "terminations"), ("truncated", "truncations")):
            (stored := field((key,))).require_shape(episode.steps, 1, "'rewards'")
            flags[role][rows] = stored.flags()
    ends = ends_from_lengths(lengths)
    early = int(((flags["terminated"] | flags["truncated"]) & ~ends).sum())
    owners = _owners(source, episodes, columns or {})
    boxes = [leaf.space for leaf in leaves["actions"] if leaf.space["type"] == "Box"]
    discrete = len(boxes) < len(leaves["actions"]) or any("float" not in box["dtype"] for box in boxes)
    return Steps(
        source=source,
        observations=observations,
        actions=actions,
        rewards=rewards[:, 0],
        next_observations=following,
        flags={role: flag & ends for role, flag in flags.items()},
        ends=ends,
        owners=None if owners is None else np.repeat(np.unique(owners, return_inverse=True)[1], lengths),
        action_bounds=None if discrete else _bounds(boxes),
        discrete_actions=discrete,
        warnings=[f"{early:,} end flags inside episodes are ignored: Minari's episodes decide."]
        if early
        else [],
    )


def _leaves(source: str, path: tuple[str, ...], space: Mapping[str, Any]) -> Iterator[_Leaf]:
    if space["type"] == "Dict":
        for key, subspace in space["subspaces"].items():
            yield from _leaves(source, (*path, key), subspace)
    elif space["type"] == "Tuple":
        for index, subspace in enumerate(space["subspaces"]):
            yield from _leaves(source, (*path, f"_index_{index}"), subspace)
    elif space["type"] in ("Box", "Discrete", "MultiBinary", "MultiDiscrete"):
        yield _Leaf(path, space)
    else:
        raise UserError(f"{source}: field {'/'.join(path)!r} is {space['type']}. Only numbers are supported.")


def _values(field: Field, leaf: _Leaf, rows: int) -> Floats:
    one_hot = leaf.space["type"] == "Discrete" and leaf.path[0] == "observations"
    field.require_shape(rows, 1 if one_hot else leaf.width, "the length of its episode")
    if one_hot:
        return np.asarray(field.floats() == leaf.space.get("start", 0) + np.arange(leaf.width), np.float32)
    return field.floats()


def _bounds(boxes: list[Mapping[str, Any]]) -> tuple[Floats, Floats] | None:
    with np.errstate(over="ignore"):
        low, high = (
            np.hstack([np.ravel(box[key]) for box in boxes], dtype=np.float32) for key in ("low", "high")
        )
    return (low, high) if np.isfinite([low, high]).all() else None


def _owners(source: str, episodes: _Episodes, columns: ColumnMapping) -> list[str] | None:
    """Owners from each episode's metadata, the only role that can be mapped here."""
    if others := [key for key in columns if role_of_key(key) != "user"]:
        raise UserError(f"{source} is a Minari dataset, whose fields are fixed. Remove columns.{others[0]}.")
    usual = sorted({key for e in episodes for key in e.attributes if usual_role(key) == ("user", "")})
    key = next(iter([*map(str, columns.values()), *usual]), ABSENT)
    if key == ABSENT:
        return None
    owners = [as_text(episode.attributes.get(key, "")).strip() for episode in episodes]
    if "" in owners:
        raise UserError(
            f"{source}: the metadata of episode {owners.index('')} has no {key!r}. Add its owner."
        )
    refuse_two_spellings(source, owners)
    return owners


def _hdf5_episodes(source: str, file: h5py.File) -> _Episodes:
    def episode(name: str) -> _Episode:
        def field(path: tuple[str, ...]) -> Field:
            return field_at(source, file, "/".join((name, *path)))

        attributes = file[name].attrs
        scalars = {
            key: attributes[key] for key in attributes if "/" not in key and not key.startswith("rewards_")
        }
        return _Episode(field(("rewards",)).rows, lambda: field, scalars)

    numbers = sorted(int(match[1]) for name in file if (match := re.fullmatch(r"episode_([0-9]+)", name)))
    return [episode(f"episode_{number}") for number in numbers]


def _arrow_episodes(source: str, folder: Path, data_format: str) -> _Episodes:
    def episode(number: int) -> _Episode:
        files = pyarrow.dataset.dataset(
            folder / str(number), format=data_format, ignore_prefixes=["_", ".", METADATA_NAME]
        )

        def opened() -> Callable[[tuple[str, ...]], Field]:
            table = files.to_table(use_threads=False)
            return lambda path: Field.of(source, "/".join((str(number), *path)), _arrow_array(table, path))

        attributes = json.loads((folder / str(number) / METADATA_NAME).read_bytes())
        if not files.files:
            raise UserError(f"{source}: episode {number} has no data. Copy or download the dataset again.")
        return _Episode(files.count_rows() - 1, opened, attributes)

    return [episode(number) for number in sorted(int(p.name) for p in folder.iterdir() if p.name.isdecimal())]


def _arrow_array(table: pa.Table, path: tuple[str, ...]) -> np.typing.NDArray[Any]:
    column = table[path[0]].combine_chunks()
    for key in path[1:]:
        column = column.field(key.removeprefix("_index_"))
    flat = column.flatten() if hasattr(column, "value_lengths") else column
    values = np.asarray(flat.to_numpy(zero_copy_only=False)).reshape(len(column), -1)
    # Every column has a row for the final observation, and pads the others to match.
    return values if path[0] == "observations" else values[:-1]
