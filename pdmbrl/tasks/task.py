"""What is public about an environment, and so free to use in a private run."""

import json
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from pdmbrl.common.errors import UserError, blamed_on
from pdmbrl.config.limits import MAX_HORIZON
from pdmbrl.tasks.discrete import (
    box_around,
    discrete_observations,
    discrete_parts,
    with_indices,
    with_vector_actions,
    wrapped,
)
from pdmbrl.tasks.envs import Env, family, make_env, time_limit
from pdmbrl.tasks.termination import TerminationRule, never, rule_of

# D4RL's returns of a random and of an expert policy.
REFERENCE_RETURNS = {
    "HalfCheetah": (-280.178953, 12135.0),
    "Hopper": (-20.272305, 3234.3),
    "Walker2d": (1.629008, 4592.3),
}
RESET_POOL = 2048


@dataclass(frozen=True, eq=False)
class Task:
    """Spaces and rules of one environment. `terminated` is None where no rule is known."""

    env_id: str
    """Its id or, where it is not `registered`, a name for messages."""
    open: Callable[[], AbstractContextManager[Env]]
    observation_dim: int
    observation_low: NDArray[np.float32]
    observation_high: NDArray[np.float32]
    action_low: NDArray[np.float32]
    action_high: NDArray[np.float32]
    horizon: int | None
    terminated: TerminationRule | None = None
    reference: tuple[float, float] | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    registered: bool = False
    """Whether `env_id` and `settings` are enough to create it again."""
    copyable: bool = True
    """Whether each `open` gives another environment, so that episodes can run side by side."""
    action_counts: tuple[int, ...] = ()
    """How many values each action has, if they are discrete. They count up from `action_low`."""
    observation_parts: tuple[range, ...] = ()
    """The values of each observation, if all are discrete. It is one-hot until it is `seen_as` those."""

    def seen_as(self, observation_dim: int) -> "Task":
        """With discrete observations as their own numbers, if that is how data of this width has them."""
        is_indexed = len(self.observation_parts) == observation_dim != self.observation_dim
        return self._indexed if is_indexed else self

    @cached_property
    def _indexed(self) -> "Task":
        parts = self.observation_parts
        low, high = (np.array([part[end] for part in parts], np.float32) for end in (0, -1))
        return replace(
            self,
            open=partial(wrapped, self.open, partial(with_indices, parts=parts)),
            observation_dim=len(parts),
            observation_low=low,
            observation_high=high,
        )

    @property
    def never_terminates(self) -> bool:
        return self.terminated is never

    @cached_property
    def resets(self) -> NDArray[np.float32]:
        """[RESET_POOL, obs] start states from the environment's own reset, which is public."""
        with blamed_on(f"The reset of {self.env_id}"), self.open() as env, np.errstate(over="ignore"):
            starts = np.array(
                [env.reset(seed=None if index else 0)[0] for index in range(RESET_POOL)], np.float32
            )
        if starts.shape[1:] != (self.observation_dim,) or not np.isfinite(starts).all():
            raise UserError(
                f"The reset of {self.env_id} must return (observation, info), with {self.observation_dim} "
                "finite values as its observation_space says. Correct it."
            )
        return starts

    @property
    def action_dim(self) -> int:
        return len(self.action_low)

    def normalised_score(self, episode_return: float) -> float | None:
        """D4RL's score: 0 for a random policy, 100 for an expert. None without reference returns."""
        if self.reference is None:
            return None
        low, high = self.reference
        return 100 * (episode_return - low) / (high - low)


def load_task(
    env_id: str, settings: Mapping[str, Any] | None = None, reference: tuple[float, float] | None = None
) -> Task:
    """Describe a Gymnasium or dm_control environment, whose actions are bounded or discrete.

    `settings` go to `gymnasium.make`. `reference` is the returns that score 0 and 100, in place of D4RL's.
    """
    task = _registered_task(env_id, json.dumps(dict(settings or {}), sort_keys=True))
    return task if reference is None else replace(task, reference=reference)


@cache
def _registered_task(env_id: str, stated_settings: str) -> Task:
    settings = json.loads(stated_settings)
    return replace(
        describe(env_id, partial(make_env, env_id, settings)),
        terminated=rule_of(family(env_id), settings),
        reference=None if settings else REFERENCE_RETURNS.get(family(env_id)),
        settings=settings,
        registered=True,
    )


def describe(name: str, open_env: Callable[[], AbstractContextManager[Env]]) -> Task:
    """The spaces and the time limit of the flat environment that `open_env` gives."""
    with open_env() as env:
        observations, actions, horizon = env.observation_space, env.action_space, time_limit(env)
        observation_parts = discrete_observations(env)
    assert isinstance(observations, gym.spaces.Box)
    if action_parts := discrete_parts(actions):
        open_env = partial(wrapped, open_env, with_vector_actions)
        actions = box_around(action_parts)
    if not isinstance(actions, gym.spaces.Box):
        raise UserError(
            f"{name} has the action space {actions}. Choose a task with a Box, Discrete or MultiDiscrete one."
        )
    if not actions.is_bounded():
        raise UserError(f"{name} has unbounded actions. Use a version of it with finite bounds.")
    with np.errstate(over="ignore"):  # float64's largest number, used as "no bound", becomes infinity
        low, high = observations.low.astype(np.float32), observations.high.astype(np.float32)
    action_bounds = actions.low.astype(np.float32), actions.high.astype(np.float32)
    # A limit such as 10**9 is how people write that there is none.
    horizon = horizon if horizon and horizon <= MAX_HORIZON else None
    task = Task(name, open_env, observations.shape[0], low, high, *action_bounds, horizon)
    return replace(task, action_counts=tuple(map(len, action_parts)), observation_parts=observation_parts)
