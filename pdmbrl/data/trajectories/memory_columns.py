"""Columns in memory that hold names, gaps or cells of mixed types."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pdmbrl.common.errors import UserError
from pdmbrl.data.limits import check_bytes, check_columns
from pdmbrl.data.roles import NO_OBSERVATION, named_among, role_of_key
from pdmbrl.data.tables.table import Pieces, Table, table_from_arrow
from pdmbrl.data.trajectories.array_roles import array_roles
from pdmbrl.data.trajectories.arrays import D3RLPY_END_KEY, LENGTH_KEYS, SPLIT_KEY
from pdmbrl.data.trajectories.episode_lists import grouped
from pdmbrl.data.trajectories.layout import Layout
from pdmbrl.tasks.spelling import LARGEST_EXACT, text_of

# Arrays hold names in these roles as well as tables do.
_LABEL_ROLES = ("user", "episode", "step")
_MISSING = ("None", "nan", "NaT", "<NA>")


@dataclass(frozen=True)
class SparseColumn:
    """A key that only some records have. It takes a cell for every record only once it is read."""

    cells: Mapping[int, Any]
    shape: tuple[int]
    dtype = np.dtype(object)

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        return self._filled[rows]

    @cached_property
    def _filled(self) -> NDArray[Any]:
        filled = np.full(self.shape, None)
        for row, cell in self.cells.items():
            filled[row] = cell
        return filled


def record_columns(source: str, records: Sequence[Mapping[Any, Any]]) -> dict[Any, list[Any] | SparseColumn]:
    """Every record's keys count, or the first would decide how the others are read."""
    cells: dict[Any, dict[int, Any]] = {}
    for row, record in enumerate(records):
        for key, cell in record.items():
            cells.setdefault(key, {})[row] = cell
        check_columns(source, len(cells))
    return {
        key: list(own.values()) if len(own) == len(records) else SparseColumn(own, (len(records),))
        for key, own in cells.items()
    }


def arrow_column(column: Any) -> pa.Array:
    """A column of mixed types becomes text, as it would in a CSV file."""
    # Arrow would give every date the zone and the precision of the first.
    dates = (cell for cell in column if isinstance(cell, date)) if column.dtype == object else ()
    if len({(type(day), getattr(day, "tzinfo", None) is None) for day in dates}) < 2:
        try:
            return pa.array(column, from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError):
            pass
    return pa.array(map(_text, column), pa.string())


def _text(cell: object) -> str | None:
    """Spelt as the cell would be among others of its own type."""
    if isinstance(cell, str):
        return cell
    if str(cell) in _MISSING:
        return None
    return text_of(cell) if isinstance(cell, bytes | float | np.floating) else str(cell)


def as_table(source: str, arrays: Mapping[str, Any], layout: Layout) -> tuple[Table, Layout] | None:
    """Arrays of equal length as a table, with the layout that gives each the same role there.

    None if all that are read as numbers or flags hold just those, and none holds long codes. Also if the
    arrays are no columns.
    """
    shaped = {name: array for name, array in arrays.items() if array.shape}
    has_structure = layout.axes or shaped.keys() & {*LENGTH_KEYS, SPLIT_KEY, D3RLPY_END_KEY}
    codes = _long_codes(shaped, layout)
    if has_structure or not (codes or _odd_ones(shaped)) or grouped(list(arrays), layout):
        return None
    roles = array_roles(source, shaped, layout).names
    used = {name: shaped[name] for group in roles.values() for name in group if name != NO_OBSERVATION}
    labels = {name for role in _LABEL_ROLES for name in roles.get(role, ())}
    odd = _odd_ones({name: array for name, array in used.items() if name not in labels})
    rows = shaped[roles["action"][0]].shape[0]
    if not (odd or codes) or any(array.shape[0] != rows or len(array.shape) > 2 for array in used.values()):
        return None
    check_bytes(source, 16 * rows * len(used), f"its {rows:,} rows")
    if any(len(used[name].shape) > 1 or any(map(_is_nested, used[name][:])) for name in odd):
        return None
    for name, array in used.items():
        _refuse_partly_missing(source, name, array)

    def pieces(names: list[str]) -> Pieces:
        return table_from_arrow(pa.table([_column(shaped[name][:]) for name in names], names), source).pieces(
            names
        )

    names = [name for name, array in shaped.items() if array.shape[0] == rows]
    nested = {role: own for role, own in roles.items() if "/" in own[0]}
    kept = {key: value for key, value in layout.columns.items() if role_of_key(key) not in nested}
    return Table(source, names, rows, pieces, layout.reading), replace(layout, columns=kept | nested)


def _refuse_partly_missing(source: str, name: str, array: Any) -> None:
    """A table takes a list with a NaN as missing altogether, and an array only that value."""
    if len(array.shape) > 1 and array.dtype.kind == "f":
        missing = np.isnan(array)
        if (partly := missing.any(axis=1) & ~missing.all(axis=1)).any():
            raise UserError(
                f"{source}: row {partly.argmax()} (counting from 0) of {name!r} is partly NaN, and other "
                "columns hold names or None. Give each of its columns as an array of its own."
            )


def _odd_ones(arrays: Mapping[str, Any]) -> Collection[str]:
    return [name for name, array in arrays.items() if array.dtype.kind in "OSUT"]


def _long_codes(arrays: Mapping[str, Any], layout: Layout) -> bool:
    """Whether a column of categories holds numbers that float32 would round."""
    try:
        names = named_among(list(arrays), layout.categorical, "columns.categorical", "arrays")
    except UserError:  # They are parts of wider arrays.
        return False
    flat = (
        arrays[name] for name in names if len(arrays[name].shape) == 1 and arrays[name].dtype.kind in "iuf"
    )
    return any(_are_rounded(np.unique(array[:]), layout.reading.checks_cells) for array in flat)


def _are_rounded(numbers: NDArray[Any], in_fractions_too: bool) -> bool:
    if (np.abs(numbers) > LARGEST_EXACT).any():
        return True
    fractions = numbers[numbers % 1 > 0] if in_fractions_too else ()
    return any(text_of(number) != text_of(np.float32(number)) for number in fractions)


def _is_nested(cell: object) -> bool:
    return isinstance(cell, list | tuple | Mapping) or getattr(cell, "ndim", 0) > 0


def _column(array: NDArray[Any]) -> pa.Array:
    if array.ndim == 1:
        return arrow_column(array.astype(object) if array.dtype.kind == "T" else array)
    return pa.FixedSizeListArray.from_arrays(arrow_column(array.ravel()), array.shape[1])
