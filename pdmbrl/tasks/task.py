"""What is public about an environment, and so free to use in a private run."""

from dataclasses import dataclass
from functools import cache

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from pdmbrl.common.errors import UserError
from pdmbrl.tasks.envs import family, make_env, time_limit
from pdmbrl.tasks.termination import RULES, TerminationRule, never

# D4RL's returns of a random and of an expert policy.
REFERENCE_RETURNS = {
    "HalfCheetah": (-280.178953, 12135.0),
    "Hopper": (-20.272305, 3234.3),
    "Walker2d": (1.629008, 4592.3),
}


@dataclass(frozen=True, eq=False)
class Task:
    """Spaces and rules of one environment. `terminated` is None where no rule is known."""

    env_id: str
    observation_dim: int
    observation_low: NDArray[np.float32]
    observation_high: NDArray[np.float32]
    action_low: NDArray[np.float32]
    action_high: NDArray[np.float32]
    horizon: int | None
    terminated: TerminationRule | None
    never_terminates: bool
    reference: tuple[float, float] | None

    @property
    def action_dim(self) -> int:
        return len(self.action_low)

    def normalised_score(self, episode_return: float) -> float | None:
        """D4RL's score: 0 for a random policy, 100 for an expert. None without reference returns."""
        if self.reference is None:
            return None
        low, high = self.reference
        return 100 * (episode_return - low) / (high - low)


@cache
def load_task(env_id: str) -> Task:
    """Describe a Gymnasium or dm_control environment with bounded continuous actions."""
    with make_env(env_id) as env:
        observations, actions, horizon = env.observation_space, env.action_space, time_limit(env)
    assert isinstance(observations, gym.spaces.Box)
    if not isinstance(actions, gym.spaces.Box):
        raise UserError(
            f"{env_id} has discrete actions ({actions}), and only continuous actions are supported. "
            "Choose a task whose action space is a Box."
        )
    if not actions.is_bounded():
        raise UserError(f"{env_id} has unbounded actions. Register a version of it with finite bounds.")
    rule = RULES.get(family(env_id))
    with np.errstate(over="ignore"):  # float64's largest number, used as "no bound", becomes infinity
        low, high = observations.low.astype(np.float32), observations.high.astype(np.float32)
    return Task(
        env_id=env_id,
        observation_dim=observations.shape[0],
        observation_low=low,
        observation_high=high,
        action_low=actions.low.astype(np.float32),
        action_high=actions.high.astype(np.float32),
        horizon=horizon,
        terminated=rule,
        never_terminates=rule is never,
        reference=REFERENCE_RETURNS.get(family(env_id)),
    )
