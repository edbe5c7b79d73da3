"""One bit for each column of a person's first row: whether it is above the column's mean.

Those bits outlast rounding and rescaling, and a column such as age or region gives the same ones next month.
They are stored under a mask that is keyed by the identifier, so two logs show only where they agree.
"""

import zlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import special

Traits = NDArray[np.uint32]

_PLACES = np.arange(32, dtype=np.uint32)
_LAGS = range(1, 13)
_MOST_AUTOCORRELATION = 0.4
_LEAST_KAPPA = 0.5


def traits_of(rows: NDArray[np.float64], header: Sequence[str]) -> Traits:
    """[people, columns] -> [people]. A column's name gives it its place among the bits."""
    traits = np.zeros(len(rows), np.uint32)
    for name, column in zip(header, rows.T, strict=False):
        known = column[~np.isnan(column)]
        if len(known) and not _follows_the_order(is_high := column > known.mean()):
            traits ^= is_high.astype(np.uint32) << np.uint32(zlib.crc32(ascii(name).encode()) % len(_PLACES))
    return traits


def shares_of(traits: Traits) -> tuple[float, ...]:
    """For each bit, the share of people who have it set."""
    return tuple(float(((traits >> place) & 1).mean()) for place in _PLACES)


def agree(differences: Traits, one: Sequence[float], other: Sequence[float], by_chance: float) -> bool:
    """Whether some bit mostly agrees, beyond what its shares in the two logs explain."""
    first, second, count = np.array(one), np.array(other), len(differences)
    chance = first * second + (1 - first) * (1 - second)
    found = 1 - np.array(shares_of(differences))
    is_rare = special.bdtrc(np.rint(found * count) - 1, count, chance) < by_chance
    return bool((is_rare & (found - chance > _LEAST_KAPPA * (1 - chance))).any())


def _follows_the_order(bits: NDArray[np.bool_]) -> bool:
    """A sorted column, or groups that take turns, agree in any two logs that are numbered alike."""
    centred = bits - bits.mean()
    most = _MOST_AUTOCORRELATION * (centred @ centred)
    return any(abs(centred[lag:] @ centred[:-lag]) > most for lag in _LAGS)
