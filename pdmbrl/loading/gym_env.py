"""A released world model as a Gymnasium environment."""

from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from pdmbrl.loading.batched import load_world_model
from pdmbrl.models.env_spaces import Observations, actions_of
from pdmbrl.nets.modules import ModuleFactory
from pdmbrl.tasks.step_functions import StepFunction


class WorldModelEnv(gym.Env[Any, Any]):
    """One episode at a time in the world model that `run` released. Using it costs no privacy.

    Its spaces are those of the run's environment. Observations are vectors if the data held them so.
    Rewards carry no uncertainty penalty, and are 0 if the data had none. To train an agent, take
    `WorldModelVecEnv`. The arguments are those of `load_world_model`.
    """

    def __init__(
        self,
        run: str | Path,
        stochastic: bool = False,
        *,
        env: str | None = None,
        dynamics: ModuleFactory | None = None,
        reward_fn: StepFunction | None = None,
        termination_fn: StepFunction | None = None,
    ) -> None:
        self._model = load_world_model(
            run,
            env=env,
            dynamics=dynamics,
            reward_fn=reward_fn,
            termination_fn=termination_fn,
            stochastic=stochastic,
        )
        model = self._model
        self._observations = Observations.of(model.schema)
        self._actions = actions_of(model.schema, model.action_low, model.action_high)
        self.observation_space, self.action_space = self._observations.space, self._actions.space
        self._state: NDArray[np.float32] | None = None
        self._steps = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Begin an episode, at the observation `options["start_states"]` if that is given."""
        given = (options or {}).get("start_states")
        start = None if given is None else self._observations.states(given, 1)
        super().reset(seed=seed)
        self._model.seed(int(self.np_random.integers(2**62)))
        self._state, self._steps = self._model.reset(1) if start is None else start, 0
        return self._observations.shown(self._state[0]), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """`action` is one of the action space, or what the run's policy predicts."""
        if self._state is None:
            raise gym.error.ResetNeeded("Call reset() before step().")
        step = self._model.step(self._state, self._actions.codes(action, ()))
        self._state, self._steps = step.next_observations, self._steps + 1
        observation = self._observations.shown(step.next_observations[0])
        truncated = self._steps >= self._model.horizon
        return observation, float(step.rewards[0]), bool(step.terminated[0]), truncated, {}
