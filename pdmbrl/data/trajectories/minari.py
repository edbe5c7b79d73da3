"""Minari datasets, read from their files, so that neither Minari's version nor the environment matters."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pdmbrl.common.errors import UserError
from pdmbrl.data.limits import check_bytes, check_characters, check_shape, check_unpacked
from pdmbrl.data.roles import listed
from pdmbrl.data.trajectories.dataset import Floats
from pdmbrl.data.trajectories.episode_lists import Episode, join_episodes
from pdmbrl.data.trajectories.fields import Field
from pdmbrl.data.trajectories.hdf5_files import MAX_DEPTH, field_at, leaf_paths, open_hdf5
from pdmbrl.data.trajectories.layout import Layout
from pdmbrl.data.trajectories.minari_infos import annotation_roles, arrow_info, arrow_info_paths
from pdmbrl.data.trajectories.name_codes import as_text
from pdmbrl.data.trajectories.nested import minari_structure
from pdmbrl.data.trajectories.steps import Steps
from pdmbrl.tasks.env_spec import own_settings, reference_returns
from pdmbrl.tasks.structure import Structure

HDF5_NAME, METADATA_NAME = "main_data.hdf5", "metadata.json"
ENV_KEY = "env_id"  # for environments whose spec Minari cannot store
_FIXED_NAMES = {"reward": ["rewards"], "terminated": ["terminations"], "truncated": ["truncations"]}


@dataclass(frozen=True)
class _Leaf:
    """One array of a possibly nested space: where it is stored, and the space's description."""

    path: str
    space: Mapping[str, Any]
    keys: tuple[str | int, ...]

    @property
    def is_one_hot(self) -> bool:
        """Discrete observations become one-hot, as in `gymnasium.spaces.flatten`."""
        return self.space["type"] == "Discrete" and self.path.startswith("observations")

    @property
    def width(self) -> int:
        if self.space["type"] == "Discrete":
            return int(self.space["n"]) if self.is_one_hot else 1
        return int(
            np.prod(self.space.get("shape", self.space.get("n", np.shape(self.space.get("nvec", ())))))
        )

    def flattened(self, field: Field, steps: int) -> Field:
        rows = steps + (self.path.startswith("observations") and field.rows != steps)
        field.require_shape(rows, 1 if self.is_one_hot else self.width, "the length of its episode")
        if not self.is_one_hot:
            return field
        return Field.of(
            field.source, field.name, field.floats() == self.space.get("start", 0) + np.arange(self.width)
        )


def data_folder(path: Path) -> Path | None:
    """The folder that holds the files of the Minari dataset at `path`, if it is one."""
    for folder in (path / "data", path):
        if (folder / HDF5_NAME).is_file() or (folder / METADATA_NAME).is_file():
            return folder
    return None


def is_minari(path: Path) -> bool:
    """Whether this is a dataset's folder, or one of the two files that stand for it."""
    if path.name == HDF5_NAME and path.is_file():
        with h5py.File(path, "r") as file:
            return "episode_0" in list(file) and (
                "action_space" in file.attrs or path.with_name(METADATA_NAME).exists()
            )
    return path.is_dir() or path.name == METADATA_NAME


def read_minari(path: Path, layout: Layout, numbers: Sequence[int] | None = None) -> Steps:
    """`numbers` chooses among the episodes."""
    folder = data_folder(path) or path.parent
    source = str(folder.parent if folder.name == "data" else folder)
    metadata = _json(source, folder / METADATA_NAME) if (folder / METADATA_NAME).exists() else {}
    with ExitStack() as stack:
        if metadata.get("data_format", "hdf5") == "hdf5":
            file = stack.enter_context(open_hdf5(folder / HDF5_NAME))
            metadata = {**file.attrs, **metadata}  # up to 0.4, the metadata is in the file
            episodes = _hdf5_episodes(source, file)
        else:
            episodes = _arrow_episodes(source, folder, metadata["data_format"], layout.reading.lenient)
        if len(episodes) != (expected := metadata.get("total_episodes", len(episodes))):
            raise UserError(
                f"{source} holds {len(episodes)} episodes, but its 'total_episodes' is {expected}: "
                "it is incomplete. Copy or download it again."
            )
        chosen = [episodes[number] for number in sorted(episodes if numbers is None else set(numbers))]
        steps = _read_episodes(source, [episode for episode in chosen if episode.steps], metadata, layout)
    if metadata.get("data_format", "hdf5") != "hdf5" and not steps.stored_next().all():
        steps.values["unpadded"] = steps.values["end"] & ~steps.stored_next()
    spec = _json(source, metadata.get("env_spec") or "{}")
    steps.recorded_env_id = as_text(spec.get("id") or metadata.get(ENV_KEY) or "") or None
    steps.reference_returns = reference_returns(metadata.get("ref_min_score"), metadata.get("ref_max_score"))
    steps.env_settings, left_out = own_settings(spec)
    if left_out:
        steps.warnings.append(
            f"Only settings that are numbers are taken from a dataset, so {spec['id']} is made without "
            f"{listed(left_out)}, which the data was recorded with."
        )
    return steps


def _json(source: str, content: Path | str | bytes) -> dict[str, Any]:
    """The object in a metadata file, or in one of its entries."""
    if isinstance(content, Path):
        check_characters(str(content), content.stat().st_size)
        content = content.read_bytes()
    try:
        value = json.loads(content)
    except RecursionError:
        raise UserError(f"{source}: the metadata is nested too deeply. Save it again with Minari.") from None
    if not isinstance(value, dict | None):
        raise UserError(f"{source} holds JSON that is not Minari's metadata. Save it again with Minari.")
    return value or {}


def _read_episodes(
    source: str, episodes: list[Episode], metadata: Mapping[str, Any], layout: Layout
) -> Steps:
    spaces = {}
    for role, key in (("obs", "observation"), ("action", "action")):
        if f"{key}_space" not in metadata:
            raise UserError(f"{source}: the metadata has no '{key}_space'. Save it again with Minari.")
        spaces[role] = list(_leaves(source, f"{key}s", _json(source, metadata[f"{key}_space"])))
    widths = (sum(leaf.width for leaf in group) for group in spaces.values())
    check_shape(source, sum(episode.steps or 0 for episode in episodes), *widths)  # before any is opened
    leaves = {leaf.path: leaf for group in spaces.values() for leaf in group}

    def field(episode: Episode, name: str) -> Field:
        stored = episode.field(name)
        return leaves[name].flattened(stored, episode.steps or 0) if name in leaves else stored

    names = {role: [leaf.path for leaf in group] for role, group in spaces.items()}
    names |= _FIXED_NAMES | annotation_roles(source, episodes, layout)
    steps = join_episodes(source, [replace(e, field=partial(field, e)) for e in episodes], names, layout)
    stated = {
        role: minari_structure((leaf.keys, leaf.space, leaf.is_one_hot) for leaf in group)
        for role, group in spaces.items()
    }
    discrete = any(
        leaf.space["type"] != "Box" or "float" not in leaf.space["dtype"] for leaf in spaces["action"]
    )
    return replace(
        steps, exact=True, discrete_actions=discrete, action_bounds=_bounds(stated["action"]), spaces=stated
    )


def _leaves(
    source: str, path: str, space: Mapping[str, Any], keys: tuple[str | int, ...] = ()
) -> Iterator[_Leaf]:
    if path.count("/") >= MAX_DEPTH:
        raise UserError(
            f"{source}: the spaces are nested deeper than the limit of {MAX_DEPTH}. Flatten them."
        )
    if space["type"] == "Dict":
        for key, subspace in space["subspaces"].items():
            yield from _leaves(source, f"{path}/{key}", subspace, (*keys, key))
    elif space["type"] == "Tuple":
        for index, subspace in enumerate(space["subspaces"]):
            yield from _leaves(source, f"{path}/_index_{index}", subspace, (*keys, index))
    elif space["type"] in ("Box", "Discrete", "MultiBinary", "MultiDiscrete"):
        yield _Leaf(path, space, keys)
    else:
        raise UserError(f"{source}: field {path!r} is {space['type']}. Only numbers are supported.")


def _bounds(actions: Structure | None) -> tuple[Floats, Floats] | None:
    return actions.bounds if actions and actions.is_bounded else None


def _hdf5_episodes(source: str, file: h5py.File) -> dict[int, Episode]:
    def episode(number: int) -> Episode:
        def field(name: str) -> Field:
            return field_at(source, file, f"episode_{number}/{name}")

        names = (*file[f"episode_{number}"].attrs, *infos[number])
        return Episode(str(number), names, field, field("rewards").rows)

    infos: dict[int, list[str]] = {}
    for path in leaf_paths(source, file):
        if match := re.fullmatch(r"episode_([0-9]{1,18})(?:/(infos/.+)|/.*)?", path):
            infos.setdefault(int(match[1]), []).extend(filter(None, [match[2]]))
    return {number: episode(number) for number in infos}


def _arrow_episodes(source: str, folder: Path, data_format: str, always_padded: bool) -> dict[int, Episode]:
    import pyarrow.dataset  # It is slow to import, and imports pandas.

    if data_format not in ("arrow", "parquet"):
        raise UserError(
            f"{source}: the 'data_format' is not hdf5, arrow or parquet. Save it again with Minari."
        )

    def files(number: int) -> Any:
        ignored = ["_", ".", METADATA_NAME]
        return pyarrow.dataset.dataset(folder / str(number), format=data_format, ignore_prefixes=ignored)

    file_bytes = sum(path.stat().st_size for path in folder.glob("*/*"))

    @lru_cache(maxsize=1)
    def table(number: int) -> pa.Table:
        columns = ["observations", "actions", "rewards", "terminations", "truncations"]
        stored = files(number)
        size = 4 * stored.count_rows() * sum(_width(source, stored.schema.field(name)) for name in columns)
        check_unpacked(source, size, file_bytes)
        check_bytes(source, 2 * size, f"episode {number}")
        return stored.to_table(columns, use_threads=False)

    def episode(number: int) -> Episode:
        attributes = _json(source, folder / str(number) / METADATA_NAME)

        def field(name: str) -> Field:
            if name in attributes:
                stored = np.array(attributes[name], object)
            elif name.startswith("infos/"):
                stored = arrow_info(source, files(number), name, file_bytes)
            else:
                stored = _arrow_array(table(number), name)
                stored = stored if name.startswith("observations") else stored[:steps]
            return replace(Field.of(source, f"{number}/{name}", stored), file_bytes=file_bytes)

        if not (stored := files(number)).files:
            raise UserError(f"{source}: episode {number} has no data. Copy or download the dataset again.")
        names = (*attributes, *arrow_info_paths(stored.schema))
        # Where the final observation is stored, it has a row in which the other columns are padded.
        rows = stored.count_rows()
        steps = rows if attributes.get("total_steps") == rows and not always_padded else max(0, rows - 1)
        return Episode(str(number), names, field, steps)

    return {int(path.name): episode(int(path.name)) for path in folder.iterdir() if path.name.isdecimal()}


def _width(source: str, column: pa.Field) -> int:
    """How many values a row has. Minari's lists are of fixed size, so that is known before any is read."""
    if pa.types.is_struct(column.type):
        return sum(_width(source, part) for part in column.type)
    if pa.types.is_fixed_size_list(column.type):
        return int(column.type.list_size * _width(source, column.type.value_field))
    if not pa.types.is_primitive(column.type):
        raise UserError(f"{source}: field {column.name!r} holds {column.type}. Save it again with Minari.")
    return 1


def _arrow_array(table: pa.Table, path: str) -> NDArray[Any]:
    name, *keys = path.split("/")
    column = table[name].combine_chunks()
    for key in keys:
        column = column.field(key.removeprefix("_index_"))
    flat = column.flatten() if hasattr(column, "value_lengths") else column
    return np.asarray(flat.to_numpy(zero_copy_only=False)).reshape(len(column), -1)
