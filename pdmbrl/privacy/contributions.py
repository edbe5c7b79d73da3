"""The shapes in which a block of units gives the gate what each contributes. All are sensitive.

A shape only measures its units and adds them up, each times the scale that the gate gives it.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from pdmbrl.privacy.units import Indices

Floats = NDArray[np.float64]
Array = Any
"""A float64 array of NumPy or, for a network's `Updates`, of torch."""

# Relative errors that rounding cannot reach, where values are computed in float32 and in float64.
SINGLE_ROUNDING, DOUBLE_ROUNDING = 1e-4, 1e-9
_BLOCK_VALUES = 1 << 16


class Contributions(Protocol):
    @property
    def rounding(self) -> float:
        """The gate clips this much below a bound, so that the bound holds and does not just nearly hold."""

    @property
    def norms(self) -> Array:
        """[parts, units]: the L2 norms of the very values that are added. Each part is clipped on its own."""

    def added_to(self, total: Array, scales: Array) -> Array:
        """`total` plus the units times their `scales` [parts, units], in float64. At 0, even NaN adds 0."""


@dataclass(frozen=True)
class Rows:
    """One vector for each unit: `factors[i] * directions[i]`, which is how a linear model's gradient comes.

    directions: finite [rows, size], with the norms `lengths`. `weights`, up to 1, multiply the clipped rows.
    """

    factors: NDArray[Any]
    directions: NDArray[Any]
    lengths: Floats
    weights: Floats | float = 1.0
    rounding: float = SINGLE_ROUNDING

    @classmethod
    def of(cls, vectors: NDArray[Any], rounding: float = SINGLE_ROUNDING) -> "Rows":
        """`vectors` [rows, size] as they are, except that one which is not finite is zero."""
        lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
        if not (finite := np.isfinite(lengths)).all():
            vectors, lengths = np.where(finite[:, None], vectors, 0), np.where(finite, lengths, 0)
        return cls(np.ones(len(vectors)), vectors, lengths, rounding=rounding)

    @property
    def norms(self) -> Floats:
        return np.abs(self._finite_factors() * self.lengths)[None]

    def dense(self) -> Floats:
        return np.asarray(self._finite_factors()[:, None] * self.directions)

    def added_to(self, total: Array, scales: Floats) -> Array:
        return total + weighted_sum(self._finite_factors() * scales[0] * self.weights, self.directions)

    def _finite_factors(self) -> Floats:
        return np.where(np.isfinite(self.factors), self.factors, 0).astype(np.float64)


class Moments:
    """For each unit, the second moments [columns, columns] of its rows in [units, rows, columns]."""

    rounding = DOUBLE_ROUNDING

    def __init__(self, rows: NDArray[Any]) -> None:
        self.rows = rows = rows.astype(np.float64, copy=False)
        (_, count, columns), turned = rows.shape, rows.transpose(0, 2, 1)
        # No unit's matrix need be formed: that of its rows' inner products has the same norm.
        with np.errstate(all="ignore"):
            products = rows @ turned if count < columns else turned @ rows
            self.norms = np.linalg.norm(products, axis=(1, 2))[None] / count

    def added_to(self, total: Array, scales: Floats) -> Array:
        (_, count, columns), kept = self.rows.shape, scales[0] > 0
        scaled = (self.rows[kept] * np.sqrt(scales[0, kept] / count)[:, None, None]).reshape(-1, columns)
        return total + scaled.T @ scaled


class Entries:
    """For each unit, a table [size, columns] of which it fills few rows: its items' `values` added by bin.

    Each filled row has one of the `owners` and `places` [entries], and of the `sums` [entries, columns].
    """

    rounding = DOUBLE_ROUNDING

    def __init__(self, units: Indices, bins: Indices, values: NDArray[Any], size: int) -> None:
        entries, of_item = np.unique(units * size + bins, return_inverse=True)
        self.size, (self.owners, self.places) = size, np.divmod(entries, size)
        with np.errstate(all="ignore"):
            self.sums = _adding(of_item, np.ones(len(of_item)), len(entries)) @ values
            self.norms = np.sqrt(np.bincount(self.owners, np.einsum("ij,ij->i", self.sums, self.sums)))[None]

    def added_to(self, total: Array, scales: Floats) -> Array:
        scales = scales[0, self.owners]
        self.sums[scales == 0] = 0.0
        return total + _adding(self.places, scales, self.size) @ self.sums


def weighted_sum(factors: Floats, rows: NDArray[Any]) -> Floats:
    """`factors` [rows] @ `rows` [rows, size], in float64. In float32, rounding would outweigh a row."""
    total, step = np.zeros(rows.shape[1]), max(1, _BLOCK_VALUES // max(1, rows.shape[1]))
    for first in range(0, len(rows), step):
        total += factors[first : first + step] @ rows[first : first + step].astype(np.float64, copy=False)
    return total


def _adding(targets: Indices, factors: Floats, size: int) -> sparse.csc_array:
    """The matrix that adds each row, times its factor, to the row that `targets` names."""
    return sparse.csc_array((factors, targets, np.arange(len(targets) + 1)), (size, len(targets)))
