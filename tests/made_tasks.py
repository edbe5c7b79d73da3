"""Logs of a task whose rules the tests know."""

import numpy as np

from pdmbrl.data.trajectories.dataset import Trajectories

CLIFF, START_PLACES, START_SPREAD = 1.0, (-1.0, 0.0), 0.05


def walk(episodes: int, horizon: int = 20, observation_dim: int = 2, seed: int = 0) -> Trajectories:
    """Episodes start near one of two places, move by 0.3 times the action, and terminate past the cliff.

    The reward is the position. Every other observation is noise. Even episodes lean right, odd ones left.
    """
    rng = np.random.default_rng(seed)
    lean = np.where(np.arange(episodes) % 2, -0.2, 0.5)[:, None]
    actions = (lean + 0.3 * rng.normal(size=(episodes, horizon))).clip(-1, 1)
    starts = rng.choice(START_PLACES, episodes) + START_SPREAD * rng.normal(size=episodes)
    states = rng.normal(size=(episodes, horizon + 1, observation_dim)).astype(np.float32)
    states[..., 0] = np.cumsum(np.column_stack([starts, 0.3 * actions]), 1)
    fallen = states[:, 1:, 0] > CLIFF
    kept = np.cumsum(fallen, 1) - fallen == 0
    return Trajectories(
        observations=states[:, :-1][kept],
        actions=actions[kept][:, None].astype(np.float32),
        rewards=states[:, :-1, 0][kept],
        next_observations=states[:, 1:][kept],
        has_next=np.ones(kept.sum(), bool),
        terminated=fallen[kept],
        offsets=np.concatenate([[0], np.cumsum(kept.sum(1))]),
    )
