"""Private regressions over logged steps. A unit's rows are summed, and then that sum is clipped.

These fits only ever lower an estimate's variance or correct it, so their clipping needs to be about right,
and their bounds follow the residuals.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pdmbrl.estimates.queries import Queries
from pdmbrl.estimates.steps import Steps, Table
from pdmbrl.privacy.statistics import Floats
from pdmbrl.privacy.units import Indices

_VALUES_AT_ONCE = 500_000
# Each answer also tells how much of its bound a unit fills on average, at this weight. The next bound is set
# so that a unit fills this much.
_GAUGE, _FILLED = 0.3, 0.4


@dataclass(frozen=True)
class Moments:
    """Noised: the mean over rows [a, b], the noise on each entry, and a better bound for a query like it."""

    mean: Floats
    noise: float
    next_bound: float


@dataclass(frozen=True)
class Inputs:
    """Sensitive `features` [rows, a] of the `steps`."""

    steps: Steps
    features: Table

    @cached_property
    def _grouped(self) -> list[Table]:
        return [self.features[rows].swapaxes(1, 2) for rows in self.steps.unit_groups]

    def moments(self, others: Table, bound: float, queries: Queries, name: str) -> Moments:
        """Of its products with `others` [rows, b]. `bound` is a unit's, over an average unit's rows."""
        rows = self.steps.rows
        norm = bound * rows * math.hypot(1, _GAUGE)
        answer, noise = (
            queries.mean(name, self._products(others, bound * rows), norm),
            queries.mean_noise(name, norm),
        )
        filled = (answer[-1] + noise) / (_GAUGE * bound * rows)
        mean = answer[:-1].reshape(self.features.shape[1], -1) / rows
        return Moments(mean, noise / rows, bound * float(np.clip(filled / _FILLED, 0.4, 2.0)))

    def _products(self, others: Table, bound: float) -> Iterator[Floats]:
        at_once = max(1, _VALUES_AT_ONCE // (self.features.shape[1] * others.shape[1]))
        for features, rows in zip(self._grouped, self.steps.unit_groups, strict=True):
            for first in range(0, len(rows), at_once):
                left, right = features[first : first + at_once], others[rows[first : first + at_once]]
                sums = (left * right if rows.shape[1] == 1 else left @ right).reshape(len(left), -1)
                norms = np.sqrt(np.einsum("ij,ij->i", sums, sums))
                block = np.empty((len(sums), sums.shape[1] + 1))
                np.multiply(sums, (bound / np.maximum(norms, bound))[:, None], out=block[:, :-1])
                block[:, -1] = _GAUGE * np.minimum(norms, bound)
                yield block

    def descend(
        self,
        residuals: Callable[[Table], Table],
        rates: Floats,
        momentum: float,
        rounds: int,
        bound: float,
        queries: Queries,
        name: str,
        least: float = 0.0,
    ) -> Table:
        """Noised coefficients [a, outputs], for features that are about white, by gradient descent.

        residuals: from the outputs [rows, outputs]. rates: [outputs]. bound: the first, as in `moments`.
        least: in deviations of the noise. A smaller coefficient is taken as 0.
        """
        coefficients = velocity = np.zeros((self.features.shape[1], len(rates)), np.float32)
        path = []
        for _ in range(rounds):
            ahead = self.features @ (coefficients + np.float32(momentum) * velocity)
            gradient = self.moments(residuals(ahead), bound, queries, name)
            velocity = (momentum * velocity + rates * gradient.mean).astype(np.float32)
            coefficients, bound = coefficients + velocity, gradient.next_bound
            path.append(coefficients)
        averaged: Table = np.mean(path[math.floor(0.6 * rounds) :], 0)
        return np.where(np.abs(averaged) > least * gradient.noise, averaged, np.float32(0))


@dataclass(frozen=True)
class Covariance:
    """Noised, of some columns. `noise` is that on each entry."""

    centre: Floats
    matrix: Floats
    noise: float

    @classmethod
    def measure(cls, steps: Steps, columns: Table, size: float, queries: Queries, name: str) -> "Covariance":
        """`size` is about the mean squared norm of a row of `columns` [rows, columns]."""
        inputs = with_ones(columns)
        # The rows of a long unit point in many directions, so their squares add up to less.
        bound = (size + 1) * (1 + 1 / math.sqrt(steps.rows)) * steps.large_rows / steps.rows
        found = Inputs(steps, inputs).moments(inputs, bound, queries, name)
        count = max(found.mean[0, 0], 4 * found.noise, 1e-9)
        moments = (found.mean + found.mean.T) / (2 * count)
        centre = moments[0, 1:]
        return cls(centre, moments[1:, 1:] - np.outer(centre, centre), found.noise / count)

    def whitening(self, width: int, least: float) -> Table:
        """[width, width], of the leading columns. Variances under the noise, or `least`, stay small."""
        variances, directions = np.linalg.eigh(self.matrix[:width, :width])
        floor = least + math.sqrt(2 * width) * self.noise
        return np.asarray(directions / np.sqrt(variances.clip(min=0) + floor), np.float32)

    def whitened(self, columns: Table, least: float) -> Table:
        """The leading `columns`, centred and decorrelated."""
        width = columns.shape[1]
        return (columns - self.centre[:width].astype(np.float32)) @ self.whitening(width, least)


def with_ones(columns: Table) -> Table:
    return np.hstack([np.ones((len(columns), 1), np.float32), columns], dtype=np.float32)


def cell_means(
    steps: Steps,
    cells: Indices,
    values: Table,
    size: int,
    queries: Queries,
    name: str = "calibration",
    must_stand_out: bool = False,
) -> Table:
    """The noised means [size, columns] in each cell, drawn towards 0 where it has few rows.

    cells: [rows, slots], below `size`. values: [rows, slots, columns], of about unit size.
    must_stand_out: the whole table is drawn towards 0 as far as chance could have made it.
    """
    slots, columns = values.shape[1:]
    items = with_ones(values.reshape(-1, columns))
    # A unit's values mostly cancel, and its count does not, so that is scaled down to match.
    items[:, 0] = one = 1 / math.sqrt(steps.large_rows)
    bound = math.sqrt(slots) * (math.sqrt(steps.large_rows * (1 + columns)) + 2)
    table = queries.tally(name, np.repeat(steps.records.row_units, slots), cells.ravel(), items, size, bound)
    noise = queries.tally_noise(name, bound)
    counts = np.maximum(table[:, :1], noise + 1e-9) / one
    if must_stand_out:
        by_chance = (noise**2 + counts).sum() * (1 + 2 * math.sqrt(2 / size))
        table[:, 1:] *= math.sqrt(max(0.0, 1 - by_chance / max(float(np.square(table[:, 1:]).sum()), 1e-30)))
    means: Table = (table[:, 1:] / (counts + 10 + (3 * noise) ** 2 / counts)).astype(np.float32)
    return means


def row_means(
    steps: Steps, values: Table, queries: Queries, name: str = "calibration"
) -> tuple[Floats, float]:
    """[rows, columns] of at most about 1 -> their noised means [columns], and the noise on each."""
    units, bound = steps.records.row_units, steps.large_rows * math.sqrt(1 + 0.3 * min(values.shape[1], 6))
    count, *sums = queries.tally(name, units, np.zeros_like(units), with_ones(values), 1, bound)[0]
    noise = queries.tally_noise(name, bound)
    count = max(count, 4 * noise, 1e-9)
    return np.divide(sums, count), noise / count


def usual_sizes(steps: Steps, values: Table, queries: Queries, name: str = "calibration") -> Table:
    """[rows, columns] of sizes from 2^-14 to 4 -> [columns]: the deviation of a Gaussian like each."""
    octaves = row_means(steps, (np.log2(np.abs(values) + 1e-9) / 8 + 0.75).clip(-1, 1), queries, name)[0]
    # A Gaussian's deviation is 1.9 times its geometric mean size.
    sizes: Table = (1.9 * 2 ** (8 * octaves.clip(-1, 1) - 6)).astype(np.float32)
    return sizes
