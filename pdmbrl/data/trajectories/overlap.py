"""Whether two datasets hold the same records."""

import numpy as np
from numpy.typing import NDArray

from pdmbrl.data.trajectories.dataset import Trajectories
from pdmbrl.data.trajectories.fingerprint import fingerprint, row_hashes

# Where this share of the rows is like no other row, chance does not repeat one in another dataset.
_MOSTLY_DISTINCT = 0.5
_BEYOND_CHANCE = 3


def shares_records(one: Trajectories, other: Trajectories) -> bool:
    """True for a copy in any format and order and, where values are continuous, for any shared part.

    A row is an observation with its action. Copies whose values were rounded or rescaled are not found.
    """
    if fingerprint(one) == fingerprint(other):
        return True
    rows, counts = np.unique(_rows(other), return_counts=True)
    distinct = rows[counts == 1]
    if len(distinct) < _MOSTLY_DISTINCT * other.steps:
        return False
    shared = np.intersect1d(np.unique(_rows(one)), distinct, assume_unique=True)
    return len(shared) >= min(_BEYOND_CHANCE, one.steps)


def _rows(trajectories: Trajectories) -> NDArray[np.uint64]:
    return np.concatenate([hashes[:, 0] for _, hashes in row_hashes(trajectories)])
