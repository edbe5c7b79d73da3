"""Logged steps in their episodes. Every result for a step follows from its own episode, and is sensitive."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from pdmbrl.privacy.units import Indices
from pdmbrl.stages.shared.records import Records

Table = NDArray[np.float32]
Number = TypeVar("Number", np.float32, np.float64, np.int64)


@dataclass(frozen=True)
class Steps:
    """All but `records` is noised: the `rows` of an average unit and of a large one, and the steps of an
    average episode and of a long one.
    """

    records: Records
    rows: float
    large_rows: float
    length: float
    longest: int

    @cached_property
    def times(self) -> Indices:
        """[rows]: the steps since its episode began."""
        data = self.records.data
        return np.arange(data.steps) - np.repeat(data.offsets[:-1], data.lengths)

    @cached_property
    def progress(self) -> Table:
        """[rows, 1]: the time, from -1 at the start to 1 in the last step of a long episode."""
        shares = np.minimum(self.times / max(self.longest - 1, 1), 1.5)
        return np.asarray(2 * shares[:, None] - 1, np.float32)

    @cached_property
    def unit_groups(self) -> list[Indices]:
        """The rows [units, size] of the units of each size."""
        units = self.records.steps()
        return [units.rows[places] for places in _by_size(units.offsets)]

    @cached_property
    def _episode_groups(self) -> list[Indices]:
        return _by_size(self.records.data.offsets)

    def following(self, values: NDArray[Number]) -> NDArray[Number]:
        """[rows, ...]: each step's next value. That of an episode's last step is its own."""
        following = np.roll(values, -1, 0)
        lasts = self.records.data.last_rows
        following[lasts] = values[lasts]
        return following

    def sums_before(self, values: Table) -> Table:
        """[rows, ...]: the sum over the episode's earlier steps."""
        sums = np.zeros_like(values)
        for rows in self._episode_groups:
            sums[rows[:, 1:]] = values[rows[:, :-1]].cumsum(1)
        return sums

    def sums_after(self, values: Table, window: int | None = None) -> Table:
        """[rows, ...]: the sum over the episode's later steps, or over those within `window` of this one."""
        sums = np.zeros_like(values)
        for rows in self._episode_groups:
            totals, length = values[rows].cumsum(1, dtype=np.float64), rows.shape[1]
            sums[rows] = (
                totals[:, np.minimum(np.arange(length) + (window or length) - 1, length - 1)] - totals
            )
        return sums

    def means_before(self, values: Table) -> Table:
        """[rows, columns]: the mean over the earlier steps, drawn towards 0 while they are few."""
        means: Table = self.sums_before(values) / (self.times + 1).astype(np.float32)[:, None]
        return means


def _by_size(offsets: Indices) -> list[Indices]:
    sizes = np.diff(offsets)
    return [offsets[:-1][sizes == size, None] + np.arange(size) for size in np.unique(sizes)]
