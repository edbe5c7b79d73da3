"""Stored arrays, read a block at a time and validated on the way, so that no whole copy is made."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pdmbrl.common.errors import UserError
from pdmbrl.data.limits import check_bytes, check_shape, check_unpacked
from pdmbrl.data.tables.cells import Cells
from pdmbrl.data.tables.step_forms import Form, Forms, step_forms
from pdmbrl.data.trajectories.dataset import Flags, Floats, Integers, row_blocks
from pdmbrl.data.trajectories.name_codes import Labels, as_text
from pdmbrl.data.trajectories.steps import last_of_runs

MAX_VALUE_BYTES = 1 << 20


@dataclass(frozen=True)
class Field:
    """An array that has not been read yet. `blocks` yields it in pieces along the first axis.

    `file_bytes` is the size of the file that holds it, where that may be compressed.
    """

    source: str
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    blocks: Callable[[], Iterator[NDArray[Any]]]
    file_bytes: int | None = None

    @classmethod
    def of(cls, source: str, name: str, array: Any, multiple: int = 1) -> "Field":
        """Wrap anything that can be sliced. Blocks hold a `multiple` of rows, as compressed chunks do."""
        shape = tuple(array.shape or ())

        def blocks() -> Iterator[NDArray[Any]]:
            if not shape:
                yield np.asarray([array[()]], dtype=array.dtype)
                return
            width = multiple * row_weight(shape, array.dtype)
            for part in row_blocks(-(-shape[0] // multiple), width):
                yield array[part.start * multiple : part.stop * multiple]

        return cls(source, name, shape, array.dtype, blocks)

    @property
    def rows(self) -> int:
        if not self.shape:
            raise self.error("is a single value. Store one row for each step")
        return self.shape[0]

    @property
    def width(self) -> int:
        return math.prod(self.shape[1:])

    def error(self, problem: str, row: int | np.integer | None = None) -> UserError:
        where = "" if row is None else f", row {row} (counting from 0)"
        return UserError(f"{self.source}: field {self.name!r}{where} {problem}.")

    def with_one_row_axis(self) -> "Field":
        """[a, b, ...] as [a * b, ...]."""
        rest = self.shape[2:]
        return replace(
            self,
            shape=(self.shape[0] * self.shape[1], *rest),
            blocks=lambda: (block.reshape(-1, *rest) for block in self.blocks()),
        )

    def as_rows(self) -> "Field":
        """A single value as one row, and any other field as it is."""
        return self if self.shape else replace(self, shape=(1,))

    def require_shape(self, rows: int, width: int, like: str) -> None:
        """`like` names what has the right number of rows."""
        if self.rows != rows:
            raise self.error(
                f"has {self.rows} rows, but {like} calls for {rows}: the lengths differ from row "
                f"{min(rows, self.rows)} on. Export the data again, with one row for each step"
            )
        if self.width != width:
            raise self.error(f"has {self.width} values a row, where {width} were expected. Check its shape")

    def floats(self, out: Floats | None = None, missing: bool = False) -> Floats:
        """[rows, width] finite numbers, written to `out` if it is given. With `missing`, NaN passes too."""
        self.require_numbers()
        out = np.empty((self.rows, self.width), dtype=np.float32) if out is None else out
        for rows, block in self.placed_blocks():
            with np.errstate(over="ignore", invalid="ignore"):
                out[rows] = block
            if (wrong := np.isinf(out[rows]) if missing else ~np.isfinite(out[rows])).any():
                row, column = np.argwhere(wrong)[0]
                raise self.error(not_finite(block[row, column], column), rows.start + row)
        return out

    def flags(self) -> Flags:
        """[rows] booleans from 0s and 1s."""
        self.require_numbers()
        out = np.empty(self.rows, dtype=bool)
        for rows, block in self.placed_blocks():
            values = block[:, 0]
            wrong = np.flatnonzero((values != 0) & (values != 1))
            if len(wrong):
                value = "NaN" if np.isnan(values[wrong[0]]) else values[wrong[0]]
                raise self.error(f"holds {value}. Store 0 or 1", rows.start + wrong[0])
            out[rows] = values
        return out

    def labels(self) -> NDArray[Any]:
        """[rows] identifiers, none of them missing: numbers as they are stored, or strings."""
        if self.dtype.kind not in "biufmM":
            book = Labels(one_spelling=False)
            codes = self.codes(book)
            return np.array(book.names(), dtype=object)[codes]
        values = np.concatenate([block[:, 0] for _, block in self.placed_blocks()])
        if (blank := values != values).any():
            raise self.error("is empty or NaN. Fill it in", blank.argmax())
        return values

    def ordinals(self, book: Labels) -> NDArray[Any]:
        """[rows] numbers that are equal, and in order, as the identifiers are. Names go into `book`."""
        if self.dtype.kind in "biufmM":
            return self.labels()
        codes = self.codes(book)
        return book.ranks()[codes]

    def instants(self, date_format: str | None) -> NDArray[Any]:
        """[rows] values that put the rows in order. Text is read as it is in a table, and not as names."""
        return self.steps(date_format)[0]

    def steps(self, date_format: str | None) -> tuple[NDArray[Any], Forms]:
        """[rows] the `instants`, and [rows] how each is spelt."""
        if self.dtype.kind in "biufmM":
            return self.labels(), np.full(self.rows, Form.TIME * (self.dtype.kind == "M"), np.uint8)
        instants, forms = [], []
        for rows, block in self.placed_blocks():
            table = pa.table({self.name: pa.array(map(as_text, block[:, 0].tolist()), pa.string())})
            instants.append(
                Cells(self.source, table, rows.start, None, "point", date_format).instants(self.name)
            )
            forms.append(step_forms(table[self.name], date_format))
        return np.concatenate(instants), np.concatenate(forms)

    def codes(self, book: Labels) -> Integers:
        """[rows] the code that `book` gives each name."""
        out = np.empty(self.rows, dtype=np.int64)
        for rows, block in self.placed_blocks():
            out[rows] = self._encoded(book, block[:, 0], rows.start)
        return out

    def value(self) -> Any:
        """The Python value of a field that holds only one."""
        self.as_rows().require_shape(1, 1, "its meaning")
        value = next(self.as_rows().placed_blocks())[1].item()
        return as_text(value) if isinstance(value, bytes | str) else value

    def require_numbers(self) -> None:
        if self.dtype.kind not in "biuf":
            raise self.error(
                f"holds {self.dtype} values. Store plain numbers, with rows of equal length. "
                "In Python, give episodes of different lengths as a list of episodes"
            )

    def _encoded(self, book: Labels, names: NDArray[Any], start: int) -> Integers:
        lengths = np.diff(np.flatnonzero(last_of_runs(names)), prepend=-1)
        firsts = np.cumsum(lengths) - lengths
        codes = book.encode(names[firsts].tolist(), lambda i, problem: self.error(problem, start + firsts[i]))
        return np.repeat(codes, lengths)

    def placed_blocks(self) -> Iterator[tuple[slice, NDArray[Any]]]:
        if self.dtype.itemsize > MAX_VALUE_BYTES:
            raise self.error(f"has values longer than the limit of {MAX_VALUE_BYTES:,} bytes. Shorten them")
        if self.dtype.kind in "SUV":
            size = self.rows * self.width * self.dtype.itemsize
            check_bytes(self.source, size, f"the field {self.name!r}")
            check_unpacked(self.source, size, self.file_bytes or size)
        start = 0
        for block in self.blocks():
            yield slice(start, start + len(block)), block.reshape(len(block), self.width)
            start += len(block)


def joined_floats(parts: Sequence[Field], out: Floats | None = None) -> Floats:
    """[rows, sum of widths] fields of equal length side by side. NaN passes as a missing value."""
    out = np.empty((parts[0].rows, total_width(parts)), dtype=np.float32) if out is None else out
    column = 0
    for part in parts:
        part.require_shape(len(out), part.width, repr(parts[0].name))
        part.floats(out[:, column : column + part.width], missing=True)
        column += part.width
    return out


def check_size(source: str, steps: int, observations: Sequence[Field], actions: Sequence[Field]) -> None:
    """Refuse a dataset past the limits, before any value of it is read."""
    widths = total_width(observations), total_width(actions)
    check_shape(source, steps, *widths)
    if actions[0].file_bytes is not None:
        check_unpacked(source, 4 * steps * sum(widths), actions[0].file_bytes)


def total_width(parts: Sequence[Field]) -> int:
    return sum(part.width for part in parts)


def row_weight(shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    """The size of one row, in values of eight bytes at most."""
    return math.prod(shape[1:]) * max(1, dtype.itemsize // 8)


def not_finite(value: float, column: int) -> str:
    what = "NaN" if np.isnan(value) else f"{value}, which is not a finite float32,"
    return f"holds {what} in column {column}. Repair the value or remove its episode"
