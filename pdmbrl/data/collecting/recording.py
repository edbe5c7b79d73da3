"""An environment wrapper that keeps every finished episode."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from pdmbrl.common.errors import UserError
from pdmbrl.data.limits import check_shape
from pdmbrl.data.trajectories.dataset import Floats, Trajectories
from pdmbrl.tasks.envs import Env
from pdmbrl.tasks.task import Task


class Recorder(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Env, task: Task) -> None:
        super().__init__(env)
        self.task = task
        self.returns: list[float] = []
        self._finished: list[tuple[Floats, Floats, Floats, bool]] = []
        self._steps = 0
        self._states: list[Floats] = []
        self._actions: list[Floats] = []
        self._rewards: list[float] = []

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._states, self._actions, self._rewards = [np.array(observation, np.float32)], [], []
        return observation, info

    def step(self, action: NDArray[Any]) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        space = self.task.actions
        if space.whole_columns():  # The log holds what the environment was given.
            action = np.asarray(space.columns(space.values(action)))
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._states.append(np.array(observation, np.float32))
        self._actions.append(np.array(action, np.float32))
        self._rewards.append(float(reward))
        if terminated or truncated:
            self._finish(bool(terminated))
        return observation, reward, terminated, truncated, info

    def _finish(self, terminated: bool) -> None:
        states, actions, rewards = (
            np.array(values, np.float32) for values in (self._states, self._actions, self._rewards)
        )
        if not all(np.isfinite(values).all() for values in (states, actions, rewards)):
            raise UserError(
                f"Episode {len(self.returns)} in {self.task.env_id} holds a NaN or an infinity. "
                "Check the environment and the behaviour."
            )
        self._steps += len(rewards)
        check_shape("The recording", self._steps, self.task.observation_dim, self.task.action_dim)
        self._finished.append((states, actions, rewards, terminated))
        self.returns.append(sum(self._rewards))

    def take(self) -> Trajectories:
        """The episodes finished since the last call."""
        if not self._finished:
            raise UserError(f"No episode of {self.task.env_id} finished while learning. Raise train_steps.")
        states, actions, rewards, ended_badly = zip(*self._finished, strict=True)
        offsets = np.cumsum([0, *map(len, rewards)])
        terminated = np.zeros(offsets[-1], dtype=bool)
        terminated[offsets[1:] - 1] = ended_badly
        self._finished, self.returns, self._steps = [], [], 0
        return Trajectories(
            observations=np.concatenate([episode[:-1] for episode in states]),
            actions=np.concatenate(actions),
            rewards=np.concatenate(rewards),
            next_observations=np.concatenate([episode[1:] for episode in states]),
            has_next=np.ones(offsets[-1], dtype=bool),
            terminated=terminated,
            offsets=offsets,
            env_id=self.task.env_id,
            action_bounds=(self.task.action_low, self.task.action_high),
            observation_space=self.task.observations,
            action_space=self.task.actions,
            source="the recording",
            recorded_env_id=self.task.env_id,
        )
