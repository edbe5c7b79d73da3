"""A Gymnasium vector environment that restarts in the same step, behind Stable-Baselines3's interface."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn

from pdmbrl.models.env_spaces import Observations
from pdmbrl.tasks.structure import Structure


class Sb3VecEnv(VecEnv):
    """With the environment's own spaces, as far as Stable-Baselines3's networks can take them."""

    def __init__(self, env: VectorEnv[Any, Any, Any], observations: Observations, from_zero: bool) -> None:
        self.env = env
        self._flattened = None if _is_observable(observations.space) else observations.structure
        self._joined: Structure | None = None
        self._starts: Any = None
        actions = env.single_action_space
        if isinstance(actions, spaces.Dict | spaces.Tuple):
            self._joined = Structure.of(actions, "The action space")
            counts, actions = list(map(len, self._joined.choices().values())), self._joined.box
            if len(counts) == self._joined.width:
                self._starts, actions = self._joined.box.low, spaces.MultiDiscrete(counts)
        elif from_zero and isinstance(actions, spaces.Discrete):
            self._starts, actions = actions.start, spaces.Discrete(int(actions.n))
        elif from_zero and isinstance(actions, spaces.MultiDiscrete):
            self._starts, actions = actions.start.ravel(), spaces.MultiDiscrete(actions.nvec.ravel())
        shown = self._flattened.box if self._flattened else observations.space
        super().__init__(env.num_envs, shown, actions)

    def reset(self) -> Any:
        observations, _ = self.env.reset(seed=self._seeds, options=self._options)  # type: ignore[arg-type]
        self._reset_seeds()
        self._reset_options()
        return self._shown(observations)

    def step_async(self, actions: Any) -> None:
        # Anything else is an action of the environment's own space, such as a run's policy predicts.
        if isinstance(actions, np.ndarray) and actions.dtype.kind in "biuf":
            actions = actions if self._starts is None else actions + self._starts
            actions = self._joined.values(actions) if self._joined else actions
        self._actions = actions

    def _shown(self, observations: Any) -> Any:
        return (
            np.asarray(self._flattened.columns(observations), np.float32) if self._flattened else observations
        )

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, terminated, truncated, info = self.env.step(self._actions)
        infos = [
            {"uncertainty": uncertainty, "model_reward": reward, "TimeLimit.truncated": cut_short}
            for uncertainty, reward, cut_short in zip(
                info["uncertainty"], info["model_reward"], truncated & ~terminated, strict=True
            )
        ]
        for index in np.flatnonzero(terminated | truncated):
            infos[index]["terminal_observation"] = self._shown(info["final_obs"][index])
        return self._shown(observations), rewards.astype(np.float32), terminated | truncated, infos

    def close(self) -> None:
        self.env.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self.env, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        setattr(self.env, attr_name, value)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        """The episodes share one object, so the method runs once."""
        result = getattr(self.env, method_name)(*args, **kwargs)
        return [result for _ in self._get_indices(indices)]

    def env_is_wrapped(
        self, wrapper_class: type[gym.Wrapper[Any, Any, Any, Any]], indices: VecEnvIndices = None
    ) -> list[bool]:
        return [False for _ in self._get_indices(indices)]


def _is_observable(space: gym.Space[Any], is_part: bool = False) -> bool:
    if isinstance(space, spaces.Dict):
        return not is_part and all(_is_observable(part, is_part=True) for part in space.values())
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return not np.any(space.start) and len(space.shape or ()) < 2
    return not isinstance(space, spaces.Tuple) and space.shape != ()
