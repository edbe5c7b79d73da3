"""Each logged step's reward and return, by which values and actions are judged. All of it is sensitive."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.signal import lfilter

from pdmbrl.data.trajectories.dataset import Trajectories
from pdmbrl.models.world import TensorFunction
from pdmbrl.privacy.gate import Gate
from pdmbrl.privacy.statistics import Floats
from pdmbrl.world.lengths import mostly_terminate
from pdmbrl.world.records import Records
from pdmbrl.world.requests import WIDENING_ROUNDS
from pdmbrl.world.scaling import Scales

# Of the arcsinh of a return, in spreads of reward. Twelve halvings resolve any return to about one percent.
RETURN_SPAN = (-16.0, 16.0)
_LONGEST_UNDISCOUNTED, _FURTHEST_SIGHT = 100, 20
_MOST_OCTAVES = 14
# In spreads.
_FURTHEST = 6.0


@dataclass(frozen=True)
class ReturnScale:
    """Noised: the `centre` and `spread` of the returns at `discount`, and the `rows` of a typical unit."""

    discount: float = 1.0
    centre: float = 0.0
    spread: float = 1.0
    rows: float = 1.0


def discount_for(typical_length: int, terminating_share: float) -> float:
    """Short episodes that end by themselves count whole. In others, noise hides all but a few steps."""
    if mostly_terminate(terminating_share) and typical_length <= _LONGEST_UNDISCOUNTED:
        return 1.0
    return 1 - 1 / min(max(typical_length, 2), _FURTHEST_SIGHT)


def typical_rows(records: Records, gate: Gate[Records]) -> float:
    """A little above the geometric mean, since units with more rows carry more of the data."""
    octaves = np.log2(np.bincount(records.row_units)) / _MOST_OCTAVES
    mean = float(np.clip(gate.mean("unit_size", [octaves[:, None]], 1.0)[0], 0, 1))
    return 1.3 * math.pow(2, _MOST_OCTAVES * mean)


def widened(columns: list[Floats], scales: Scales, records: Records, gate: Gate[Records]) -> Scales:
    """The `scales` of reward `columns` [rows], grown to take in their rarer values. NaN is no value.

    The search for scales goes by the typical unit, so it misses an outcome that most units do not have.
    """
    centres, spreads = np.array(scales).T
    bound = math.sqrt(3 * len(columns))
    for _ in range(WIDENING_ROUNDS):
        parts = []
        for values, centre, spread in zip(columns, centres, spreads, strict=True):
            known = np.isfinite(values)
            units, places = (
                records.row_units[known],
                np.clip((values[known] - centre) / (_FURTHEST * spread), -1, 1),
            )
            sums = np.stack([np.bincount(units, places**power, records.count) for power in range(3)], 1)
            parts.append(sums / np.maximum(sums[:, :1], 1))
        voters, firsts, seconds = gate.mean("reward_spreads", [np.hstack(parts)], bound).reshape(-1, 3).T
        noise = gate.mean_noise("reward_spreads", bound)
        voters = np.maximum(voters, 10 * noise + 1e-9)
        shifts = np.sign(firsts) * np.maximum(np.abs(firsts) - noise, 0) / voters
        variances = (seconds - 2 * noise) / voters - shifts**2
        centres = centres + _FURTHEST * spreads * shifts
        spreads = spreads * np.sqrt(np.maximum(_FURTHEST**2 * variances, 1.0))
    return list(zip(centres.tolist(), spreads.tolist(), strict=True))


def step_rewards(data: Trajectories, formula: TensorFunction | None) -> Floats:
    """[rows] of coded `data`. A formula adds nothing where it is not finite, as at a missing value."""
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
