"""Data that is in memory already. It is only read, and no library is imported for the sake of its types."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pdmbrl.common.errors import UserError
from pdmbrl.data.tables.table import table_from_arrow
from pdmbrl.data.trajectories.arrays import ENV_KEYS, read_fields
from pdmbrl.data.trajectories.episode_lists import Episode, read_episodes
from pdmbrl.data.trajectories.fields import Field
from pdmbrl.data.trajectories.hdf5_files import MAX_DEPTH
from pdmbrl.data.trajectories.layout import Layout
from pdmbrl.data.trajectories.memory_columns import SparseColumn, arrow_column, as_table, record_columns
from pdmbrl.data.trajectories.minari import read_minari
from pdmbrl.data.trajectories.name_codes import as_text
from pdmbrl.data.trajectories.nested import in_parts, stored_structure
from pdmbrl.data.trajectories.step_table import read_table
from pdmbrl.data.trajectories.steps import Steps

SOURCE = "the data in memory"


def is_table(data: object) -> bool:
    return _is_a(data, "pandas", "DataFrame") or _is_a(data, "polars", "DataFrame") or _is_arrow(data)


def is_minari_dataset(data: object) -> bool:
    return _is_a(data, "minari", "MinariDataset")


def is_mapping(data: object) -> bool:
    return isinstance(data, Mapping) or (isinstance(data, np.ndarray) and data.dtype.names is not None)


def is_episode_list(data: object) -> bool:
    return isinstance(data, Iterable) and not isinstance(data, bytes) and not hasattr(data, "shape")


def rereadable(data: Any) -> Any:
    """`data` itself, or what it holds if reading would use it up."""
    if _is_arrow(data) and not any(_is_a(data, library, "DataFrame") for library in ("pandas", "polars")):
        return pa.table(data)
    return list(data) if isinstance(data, Iterator) else data


def read_memory_table(data: Any, layout: Layout) -> Steps:
    return read_table(table_from_arrow(_arrow_table(data), SOURCE, layout.reading), layout)


def read_minari_dataset(data: Any, layout: Layout) -> Steps:
    """From its files, which also hold the owners and the environment. A filter on its episodes is kept."""
    return read_minari(Path(data.storage.data_path), layout, [int(n) for n in data.episode_indices])


def read_mapping(data: Any, layout: Layout) -> Steps:
    arrays = {name: _stored(value) for name, value in _leaves(data)}
    if (table := as_table(SOURCE, arrays, layout)) is None:
        return read_fields(SOURCE, {name: Field.of(SOURCE, name, arrays[name]) for name in arrays}, layout)
    env_names = (arrays[key].item() for key in ENV_KEYS if key in arrays and not arrays[key].shape)
    env_id = next((as_text(name) for name in env_names if isinstance(name, str | bytes)), None)
    # One gap or name makes a table of arrays, and must not change what a release says of their parts.
    steps = read_table(*table)
    spaces = {
        role: stored_structure(names, [Field.of(SOURCE, name, arrays[name]) for name in names])
        for role in ("obs", "action")
        if arrays.keys() >= set(names := steps.names[role])
    }
    return replace(steps, recorded_env_id=env_id, spaces=spaces)


def read_episode_list(data: Iterable[Any], layout: Layout) -> Steps:
    episodes = list(data)
    steps = read_episodes(SOURCE, [_episode(*pair) for pair in enumerate(episodes)], layout)
    kinds = {_is_a(episode, "minari", "EpisodeData") for episode in episodes}
    if len(kinds) > 1:
        raise UserError(f"{SOURCE} mixes Minari's episodes with others. Give them all in one form.")
    return replace(steps, exact=kinds == {True} and not layout.settles_rows())


def as_array(value: Any) -> NDArray[Any]:
    """Numbers as an array. Anything else, such as names or ragged lists, gives an array of objects."""
    if _is_a(value, "torch", "Tensor"):
        tensor = value.detach().cpu()
        is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
        return np.asarray((tensor.float() if is_narrow else tensor).numpy())
    if isinstance(value, np.ma.MaskedArray) and value.mask.any():
        return np.where(value.mask, np.nan, value.data)
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        if array.dtype.kind != "O" or not array.shape:
            return array
        value = array.tolist()
    if not isinstance(value, list | tuple | range):
        return np.asarray(value, dtype=None if isinstance(value, str | bytes | int | float) else object)
    # NumPy would pad every name to the longest, and round large whole numbers that stand beside others.
    if not any(isinstance(v, str | bytes) or (type(v) is int and abs(v) > 1 << 53) for v in value):
        try:
            return np.asarray([as_array(v) for v in value] if _holds_tensors(value) else value)
        except ValueError:
            pass
    return np.fromiter(value, dtype=object, count=len(value))


def _stored(value: Any) -> Any:
    return value if isinstance(value, SparseColumn) else as_array(value)


def _holds_tensors(value: Any, depth: int = 0) -> bool:
    if isinstance(value, list | tuple) and value and depth < MAX_DEPTH:
        return _holds_tensors(value[0], depth + 1)
    return _is_a(value, "torch", "Tensor")


def _episode(number: int, episode: Any) -> Episode:
    if isinstance(episode, str | bytes | int | float | None) or (
        hasattr(episode, "__array__") and not is_table(episode) and not is_mapping(episode)
    ):
        raise UserError(
            f"{SOURCE}: item {number} is a {type(episode).__name__}, not an episode. Give each episode as a "
            "mapping or an object with `observations`, `actions` and `rewards`."
        )
    if is_table(episode):
        table = _arrow_table(episode)
        episode = dict(zip(table.column_names, table.columns, strict=True))
    elif not is_mapping(episode) and not _are_records(episode):
        has_spaces = _is_a(episode, "minari", "EpisodeData")
        names = [n for n in dir(episode) if n[0] != "_" and not callable(getattr(type(episode), n, None))]
        episode = {name: getattr(episode, name, None) for name in names}
        episode = _with_named_parts(episode) if has_spaces else episode
    values = dict(_leaves(episode))
    values = {name.removeprefix("steps/"): value for name, value in values.items()}  # as RLDS nests them
    return Episode(
        str(number), tuple(values), lambda name: Field.of(SOURCE, f"{number}/{name}", _stored(values[name]))
    )


def _leaves(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    """What nested mappings hold, by paths such as `observations/speed`."""
    if len(path) > MAX_DEPTH:
        raise UserError(f"{SOURCE} is nested deeper than the limit of {MAX_DEPTH}. Flatten it.")
    if _are_records(value := in_parts(value)):
        value = record_columns(SOURCE, value)
    elif isinstance(value, np.ndarray) and value.dtype.names:
        value = {name: value[name] for name in value.dtype.names}
    if isinstance(value, Mapping):
        for key in value:
            yield from _leaves(value[key], (*path, str(key)))
    elif value is not None:
        yield "/".join(path), value


def _are_records(value: object) -> bool:
    """Whether this is a list with one mapping for each step."""
    return isinstance(value, list) and bool(value) and all(isinstance(record, Mapping) for record in value)


def _with_named_parts(value: Any) -> Any:
    """Minari gives the parts of a Tuple space as a tuple."""
    if isinstance(value, tuple):
        value = dict(enumerate(value))
    return {key: _with_named_parts(part) for key, part in value.items()} if isinstance(value, dict) else value


def _arrow_table(data: Any) -> pa.Table:
    if _is_a(data, "polars", "DataFrame"):
        return data.to_arrow()
    if not _is_a(data, "pandas", "DataFrame"):
        return pa.table(data)
    levels = [(name, data.index.get_level_values(name)) for name in data.index.names if name is not None]
    columns = [*((name, level) for name, level in levels if name not in data.columns), *data.items()]
    return pa.table([arrow_column(column) for _, column in columns], [str(name) for name, _ in columns])


def _is_arrow(data: object) -> bool:
    return hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema")


def _is_a(value: object, library: str, name: str) -> bool:
    """An object of a library's class can exist only once the user has imported that library."""
    return isinstance(value, getattr(sys.modules.get(library), name, ()))
