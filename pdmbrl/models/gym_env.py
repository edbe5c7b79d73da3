"""A released world model as a Gymnasium environment."""

from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from numpy.typing import NDArray

from pdmbrl.common.errors import UserError
from pdmbrl.models.loading import load_world_model

Vector = NDArray[np.float32]


class WorldModelEnv(gym.Env[Vector, Vector]):
    """Simulates with the world model that `run` released. Using it costs no privacy.

    It follows the members' mean, or with `stochastic` a draw from a random member. Rewards carry no
    uncertainty penalty, and are 0 if the data had none. `env="module:Id"` allows that import, where a
    stranger's release needs it.
    """

    def __init__(self, run: str | Path, stochastic: bool = False, env: str | None = None) -> None:
        self._world = load_world_model(run, env)
        self._sampling = "member" if stochastic else "mean"
        self._generator = torch.Generator()
        self._observation: torch.Tensor | None = None
        self._steps = 0
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (self._world.observation_dim,), np.float32)
        self.action_space = gym.spaces.Box(self._world.action_low, self._world.action_high)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Vector, dict[str, Any]]:
        super().reset(seed=seed)
        self._generator.manual_seed(int(self.np_random.integers(2**62)))
        self._observation, self._steps = self._world.reset(1, self._generator), 0
        return self._observation[0].numpy().copy(), {}

    def step(self, action: Vector) -> tuple[Vector, float, bool, bool, dict[str, Any]]:
        if self._observation is None:
            raise gym.error.ResetNeeded("Call reset() before step().")
        actions = torch.tensor(np.asarray(action), dtype=torch.float32).reshape(1, -1)
        if actions.shape[1] != len(self._world.action_low):
            raise UserError(f"An action has {len(self._world.action_low)} values, not {actions.shape[1]}.")
        step = self._world.step(self._observation, actions, self._generator, self._sampling)
        self._observation, self._steps = step.next_observations, self._steps + 1
        truncated = self._steps >= self._world.horizon
        return self._observation[0].numpy().copy(), float(step.rewards), bool(step.terminated), truncated, {}
