"""Each logged step's reward and return, by which values and actions are judged. All of it is sensitive."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.signal import lfilter

from pdmbrl.data.trajectories.dataset import Trajectories
from pdmbrl.privacy.statistics import Floats, NoisedMeans
from pdmbrl.tasks.formula import Formula
from pdmbrl.world.lengths import mostly_terminate
from pdmbrl.world.records import Records

_LONGEST_UNDISCOUNTED, _FURTHEST_SIGHT = 100, 20
_MOST_OCTAVES = 14


@dataclass(frozen=True)
class ReturnScale:
    """Noised: the `centre` and `spread` of the returns at `discount`, and the `rows` of a typical unit."""

    discount: float = 1.0
    centre: float = 0.0
    spread: float = 1.0
    rows: float = 1.0


def discount_for(typical_length: int, terminating_share: float) -> float:
    """Short episodes that end by themselves count whole. In others, a few steps are all that noise lets through."""
    if mostly_terminate(terminating_share) and typical_length <= _LONGEST_UNDISCOUNTED:
        return 1.0
    return 1 - 1 / min(max(typical_length, 2), _FURTHEST_SIGHT)


def typical_rows(records: Records, means: NoisedMeans) -> float:
    """A little above the geometric mean, since units with more rows carry more of the data."""
    octaves = np.log2(np.bincount(records.row_units)) / _MOST_OCTAVES
    mean = float(np.clip(means.ask([octaves[:, None]], 1.0)[0], 0, 1))
    return 1.3 * math.pow(2, _MOST_OCTAVES * mean)


def step_rewards(data: Trajectories, formula: Formula | None) -> Floats:
    """[rows] of coded `data`. Where a formula gives no finite value, as with a missing one, it adds nothing."""
    rewards = np.zeros(data.steps) if data.rewards is None else data.rewards.astype(np.float64)
    if formula is None:
        return rewards
    frames = data.observations[:, : data.next_observations.shape[1]]
    following = np.where(np.isnan(data.next_observations), frames, data.next_observations)
    known = formula(*map(torch.from_numpy, (frames, data.actions, following))).nan_to_num(0.0, 0.0, 0.0)
    total: Floats = rewards + known.numpy()
    return total


def returns_to_go(data: Trajectories, rewards: Floats, discount: float) -> Floats:
    """[rows]. Episodes of one length are taken together, so that no sum runs from one into another."""
    returns, order = np.empty(data.steps), np.argsort(data.lengths, kind="stable")
    lengths, firsts = np.unique(data.lengths[order], return_index=True)
    for length, episodes in zip(lengths, np.split(order, firsts[1:]), strict=True):
        backwards = data.last_rows[episodes, None] - np.arange(length)
        returns[backwards] = lfilter([1.0], [1.0, -discount], rewards[backwards], axis=1)
    return returns
