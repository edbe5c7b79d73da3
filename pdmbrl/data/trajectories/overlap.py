"""Whether two datasets hold the same records."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pdmbrl.data.trajectories.dataset import Trajectories
from pdmbrl.data.trajectories.fingerprint import fingerprint, row_hashes

Hashes = NDArray[np.uint64]

# Where this share of the rows is like no other row, chance does not repeat one in another dataset.
_MOSTLY_DISTINCT = 0.5
# Nor does it repeat an episode that changes this often, however coarse its values.
_CHANGES_OF_A_RARE_EPISODE = 12
_BEYOND_CHANCE = 3


def shares_records(one: Trajectories, other: Trajectories) -> bool:
    """True for a copy in any format, for shared long episodes and, of continuous values, for shared steps.

    The order of rows and of columns does not matter. Values that were rounded or rescaled are not found.
    """
    if fingerprint(one) == fingerprint(other):
        return True
    mine, theirs = _rows(one), _rows(other)
    if len(mine) == len(theirs) and mine.sum() == theirs.sum():
        return True
    episodes = np.intersect1d(_rare_episodes(one, mine), _rare_episodes(other, theirs))
    if len(episodes) >= min(_BEYOND_CHANCE, one.episodes):
        return True
    rows, counts = np.unique(theirs, return_counts=True)
    distinct = rows[counts == 1]
    if len(distinct) < _MOSTLY_DISTINCT * other.steps:
        return False
    # Rounded values meet by chance in two datasets about as often as they do inside either.
    repeats = (
        one.steps - np.count_nonzero(np.unique(mine, return_counts=True)[1] == 1),
        other.steps - len(distinct),
    )
    by_chance = max(repeats[0] * other.steps / one.steps, repeats[1] * one.steps / other.steps)
    least = _BEYOND_CHANCE * (1 + by_chance) if by_chance else min(_BEYOND_CHANCE, one.steps)
    return len(np.intersect1d(mine, distinct)) >= least


def _rows(data: Trajectories) -> Hashes:
    """[N], of an observation with its action."""
    ordered = replace(
        data, observations=np.sort(data.observations, 1), actions=np.sort(data.actions, 1), spellings={}
    )
    return np.concatenate([hashes[:, 0] for _, hashes in row_hashes(ordered)])


def _rare_episodes(data: Trajectories, rows: Hashes) -> Hashes:
    firsts = data.offsets[:-1]
    changes = np.add.reduceat(np.append(False, rows[1:] != rows[:-1]), firsts, dtype=np.int64)
    sums: Hashes = np.add.reduceat(rows, firsts)
    return sums[changes > _CHANGES_OF_A_RARE_EPISODE]
