"""Each logged step's reward and return, by which values and actions are judged. All of it is sensitive."""

import numpy as np
import torch
from scipy.signal import lfilter

from pdmbrl.data.trajectories.dataset import Trajectories
from pdmbrl.models.known_rewards import over_logged_reward
from pdmbrl.models.world import TensorFunction
from pdmbrl.privacy.statistics import Floats

# Of the arcsinh of a return, in spreads of reward. Twelve halvings resolve any return to about one percent.
RETURN_SPAN = (-16.0, 16.0)
_LONGEST_UNDISCOUNTED, _FURTHEST_SIGHT = 100, 20
_MOSTLY = 0.7


def mostly_terminate(share: float) -> bool:
    return share > _MOSTLY


def discount_for(typical_length: int, terminating_share: float) -> float:
    """Short episodes that end by themselves count whole. In others, noise hides all but a few steps."""
    if mostly_terminate(terminating_share) and typical_length <= _LONGEST_UNDISCOUNTED:
        return 1.0
    return 1 - 1 / min(max(typical_length, 2), _FURTHEST_SIGHT)


def step_rewards(data: Trajectories, formula: TensorFunction | None) -> Floats:
    """[rows] of coded `data`. A formula adds nothing where it is not finite, as at a missing value."""
    rewards = np.zeros(data.steps) if data.rewards is None else data.rewards.astype(np.float64)
    if formula is None:
        return rewards
    frames = data.observations[:, : data.next_observations.shape[1]]
    following = np.where(np.isnan(data.next_observations), frames, data.next_observations)
    seen, taken, reached = map(torch.from_numpy, (frames, data.actions, following))
    if adjusted := over_logged_reward(formula):
        return adjusted(seen, taken, reached, torch.from_numpy(rewards).float()).double().numpy()
    total: Floats = rewards + formula(seen, taken, reached).nan_to_num(0.0, 0.0, 0.0).numpy()
    return total


def returns_to_go(data: Trajectories, rewards: Floats, discount: float) -> Floats:
    """[rows]. Episodes of one length are taken together, so that no sum runs from one into another."""
    returns, order = np.empty(data.steps), np.argsort(data.lengths, kind="stable")
    lengths, firsts = np.unique(data.lengths[order], return_index=True)
    for length, episodes in zip(lengths, np.split(order, firsts[1:]), strict=True):
        backwards = data.last_rows[episodes, None] - np.arange(length)
        returns[backwards] = lfilter([1.0], [1.0, -discount], rewards[backwards], axis=1)
    return returns
