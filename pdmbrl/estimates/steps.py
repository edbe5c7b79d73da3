"""Logged steps as the doubly robust estimator sees them, and private sums of products over them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pdmbrl.privacy.statistics import Floats, NoisedMeans
from pdmbrl.world.records import Records

_VALUES_AT_ONCE = 4_000_000


@dataclass(frozen=True)
class Steps:
    """`rows` and `length` are noised: the steps of a large unit, and of a usual episode. The rest is
    sensitive.
    """

    records: Records
    rows: float
    length: float

    @cached_property
    def times(self) -> Floats:
        """[rows]: the steps since its episode began, in usual lengths."""
        data = self.records.data
        times: Floats = (np.arange(data.steps) - np.repeat(data.offsets[:-1], data.lengths)) / self.length
        return np.minimum(times, 3.0)

    def changes(self, values: Floats) -> Floats:
        """[rows, ...]: the next step's value less this one's. After an episode's end, all values are 0."""
        following = np.roll(values, -1, 0)
        following[self.records.data.last_rows] = 0.0
        return following - values

    def products(
        self, left: np.ndarray, right: np.ndarray, size: float, means: NoisedMeans
    ) -> tuple[Floats, float]:
        """The mean over units of their sums of outer products, and the noise on each of its entries.

        left: [rows, a]. right: [rows, b]. A unit's sum is clipped at `size`.
        """
        total = means.ask(self._unit_products(left, right), size)
        return total.reshape(left.shape[1], -1), means.deviation(size)

    def means(self, values: Floats, query: NoisedMeans) -> Floats:
        """[rows, columns] of at most about 1 -> [columns]"""
        ones = np.ones((len(values), 1))
        totals = self.products(ones, np.hstack([0.5 * ones, values]), 1.2 * self.rows, query)[0][0]
        means: Floats = 0.5 * totals[1:] / max(totals[0], 1e-9)
        return means

    def _unit_products(self, left: Floats, right: Floats) -> Iterator[Floats]:
        units = self.records.steps()
        sizes, entries = np.diff(units.offsets), left.shape[1] * right.shape[1]
        # Units of one size are multiplied together.
        for size in np.unique(sizes):
            alike = np.flatnonzero(sizes == size)
            values = len(alike) * max(entries, size * max(left.shape[1], right.shape[1]))
            for some in np.array_split(alike, min(len(alike), math.ceil(values / _VALUES_AT_ONCE))):
                rows = units.rows[units.offsets[some, None] + np.arange(size)]
                yield (left[rows].swapaxes(1, 2) @ right[rows]).reshape(len(some), -1)
