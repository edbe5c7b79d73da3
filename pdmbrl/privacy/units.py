"""Which rows of a table belong to which unit of privacy."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Units:
    """Unit k owns `rows[offsets[k]:offsets[k + 1]]`, which may be empty. Sensitive."""

    offsets: Indices
    rows: Indices

    @classmethod
    def from_owners(cls, owners: Indices, count: int, keep: NDArray[np.bool_] | None = None) -> "Units":
        """Group rows by `owners` [rows], codes below `count`. Rows outside `keep` [rows] are left out."""
        rows = np.arange(len(owners)) if keep is None else np.flatnonzero(keep)
        kept = owners if keep is None else owners[rows]
        if (kept[1:] < kept[:-1]).any():
            rows = rows[np.argsort(kept, kind="stable")]
        return cls(np.concatenate([[0], np.cumsum(np.bincount(kept, minlength=count))]), rows)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def sizes(self, units: Indices) -> Indices:
        return self.offsets[units + 1] - self.offsets[units]

    def draw(self, units: Indices, count: int, rng: np.random.Generator) -> Indices:
        """Rows [units, count] of non-empty `units`: one from each of `count` equal stretches of the unit."""
        sizes = self.sizes(units)[:, None]
        places = (np.arange(count) + rng.random((len(units), count))) * (sizes / count)
        return self.rows[self.offsets[units, None] + np.minimum(places.astype(np.int64), sizes - 1)]

    def shuffled(
        self, units: Indices, width: int, rng: np.random.Generator
    ) -> tuple[Indices, NDArray[np.bool_]]:
        """Each unit's rows in random order, padded with its own last row: rows and mask, [units, width]."""
        sizes = self.sizes(units)[:, None]
        real = np.arange(width) < sizes
        order = np.argsort(np.where(real, rng.random(real.shape), 2.0), axis=1)
        return self.rows[self.offsets[units, None] + np.minimum(order, sizes - 1)], real


@dataclass(frozen=True)
class FavouringUnits(Units):
    """Draws a `share` of a unit's rows from `favoured`, where every unit with rows must have some."""

    favoured: Units
    share: float

    def draw(self, units: Indices, count: int, rng: np.random.Generator) -> Indices:
        some = int(count * self.share)
        rest = super().draw(units, count - some, rng)
        return np.concatenate([self.favoured.draw(units, some, rng), rest], 1) if some else rest


def capped_rows(owners: Indices, most: int, rng: np.random.Generator) -> Indices:
    """Sorted rows, at most `most` for each of `owners` [rows], drawn for each owner on its own."""
    sizes = np.bincount(owners)
    if not len(owners) or sizes.max() <= most:
        return np.arange(len(owners))
    order = np.argsort(owners + rng.random(len(owners)) / 2)
    ranks = np.arange(len(owners)) - (np.cumsum(sizes) - sizes)[owners[order]]
    return np.sort(order[ranks < most])
