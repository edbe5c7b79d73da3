"""Stored arrays, read a block at a time and validated on the way, so that no whole copy is made."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pdmbrl.common.errors import UserError
from pdmbrl.data.trajectories.dataset import Flags, Floats, row_blocks


@dataclass(frozen=True)
class Field:
    """An array of a file that has not been read yet. `blocks` yields it in pieces along the first axis."""

    source: str
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    blocks: Callable[[], Iterator[NDArray[Any]]]

    @classmethod
    def of(cls, source: str, name: str, array: Any) -> "Field":
        """Wrap anything that can be sliced, such as an HDF5 dataset."""
        shape = tuple(array.shape or ())

        def blocks() -> Iterator[NDArray[Any]]:
            return (array[rows] for rows in row_blocks(shape[0], math.prod(shape[1:])))

        return cls(source, name, shape, array.dtype, blocks)

    @property
    def rows(self) -> int:
        if not self.shape:
            raise self.error("is a single value. Store one row for each step")
        return self.shape[0]

    @property
    def width(self) -> int:
        return math.prod(self.shape[1:])

    def error(self, problem: str, row: int | None = None) -> UserError:
        where = "" if row is None else f", row {row} (counting from 0)"
        return UserError(f"{self.source}: field {self.name!r}{where} {problem}.")

    def without_episode_axis(self) -> "Field":
        """[episodes, steps, ...] as [episodes * steps, ...]."""
        rest = self.shape[2:]
        return replace(
            self,
            shape=(self.shape[0] * self.shape[1], *rest),
            blocks=lambda: (block.reshape(-1, *rest) for block in self.blocks()),
        )

    def require_shape(self, rows: int, width: int, like: str) -> None:
        """`like` names what has the right number of rows."""
        if self.rows != rows:
            raise self.error(
                f"has {self.rows} rows, but {like} calls for {rows}: the lengths differ from row "
                f"{min(rows, self.rows)} on. Export the data again, with one row for each step"
            )
        if self.width != width:
            raise self.error(f"has {self.width} values a row, where {width} were expected. Check its shape")

    def floats(self, out: Floats | None = None) -> Floats:
        """[rows, width] finite numbers, written to `out` if it is given."""
        self._require_numbers()
        out = np.empty((self.rows, self.width), dtype=np.float32) if out is None else out
        for rows, block in self._placed_blocks():
            with np.errstate(over="ignore"):
                out[rows] = block
            finite = np.isfinite(out[rows])
            if not finite.all():
                row, column = np.argwhere(~finite)[0]
                value = block[row, column]
                what = "NaN" if np.isnan(value) else f"{value}, which is not a finite float32,"
                problem = f"holds {what} in column {column}. Repair the value or remove its episode"
                raise self.error(problem, rows.start + row)
        return out

    def flags(self) -> Flags:
        """[rows] booleans from 0s and 1s."""
        self._require_numbers()
        out = np.empty(self.rows, dtype=bool)
        for rows, block in self._placed_blocks():
            values = block[:, 0]
            wrong = np.flatnonzero((values != 0) & (values != 1))
            if len(wrong):
                value = "NaN" if np.isnan(values[wrong[0]]) else values[wrong[0]]
                raise self.error(f"holds {value}. Store 0 or 1", rows.start + wrong[0])
            out[rows] = values
        return out

    def labels(self) -> NDArray[Any]:
        """[rows] identifiers: numbers or text, none of them missing."""
        values = np.concatenate([block[:, 0] for _, block in self._placed_blocks()])
        if values.dtype.kind == "O":  # HDF5's variable-length strings
            values = values.astype(bytes)
        if values.dtype.kind in "SU":
            values = np.char.strip(values)
        blank = np.char.str_len(values) == 0 if values.dtype.kind in "SU" else values != values
        if blank.any():
            raise self.error("is empty or NaN. Fill it in", int(blank.argmax()))
        return values

    def _require_numbers(self) -> None:
        if self.dtype.kind not in "biuf":
            raise self.error(f"holds {self.dtype} values. Store plain numbers, with rows of equal length")

    def _placed_blocks(self) -> Iterator[tuple[slice, NDArray[Any]]]:
        start = 0
        for block in self.blocks():
            yield slice(start, start + len(block)), block.reshape(len(block), self.width)
            start += len(block)
