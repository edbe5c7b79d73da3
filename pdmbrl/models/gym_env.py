"""A released world model as a Gymnasium environment."""

from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from pdmbrl.common.errors import UserError
from pdmbrl.models.simulator import load_world_model
from pdmbrl.nets.modules import ModuleFactory
from pdmbrl.tasks.step_functions import StepFunction

Vector = NDArray[np.float32]


class WorldModelEnv(gym.Env[Vector, Vector]):
    """One episode at a time in the world model that `run` released. Using it costs no privacy.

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
        self._observation: Vector | None = None
        self._steps = 0
        self.observation_space, self.action_space = self._model.spaces()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Vector, dict[str, Any]]:
        super().reset(seed=seed)
        self._model.seed(int(self.np_random.integers(2**62)))
        self._observation, self._steps = self._model.reset(1), 0
        return self._observation[0].copy(), {}

    def step(self, action: Vector) -> tuple[Vector, float, bool, bool, dict[str, Any]]:
        if self._observation is None:
            raise gym.error.ResetNeeded("Call reset() before step().")
        actions = np.reshape(action, (1, -1))
        if actions.shape[1] != len(self._model.action_low):
            raise UserError(f"An action has {len(self._model.action_low)} values, not {actions.shape[1]}.")
        step = self._model.step(self._observation, self._model.from_space(actions))
        self._observation, self._steps = step.next_observations, self._steps + 1
        truncated = self._steps >= self._model.horizon
        return (
            step.next_observations[0].copy(),
            float(step.rewards[0]),
            bool(step.terminated[0]),
            truncated,
            {},
        )
