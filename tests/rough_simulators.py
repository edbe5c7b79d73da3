"""Simulators for `public.env`, named as `tests.rough_simulators:ID`."""

import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control import PendulumEnv


class Broken(PendulumEnv):
    """From its step `fails_at` on, it raises an error or else gives NaN."""

    def __init__(self, fails_at, raises):
        super().__init__()
        self.steps_left, self.raises = fails_at, raises

    def step(self, action):
        self.steps_left -= 1
        if self.steps_left <= 0 and self.raises:
            raise RuntimeError("the solver gave up")
        observation, *rest = super().step(action)
        return (observation if self.steps_left > 0 else np.full(3, np.nan), *rest)


gym.register("HeavyPendulum-v0", PendulumEnv, max_episode_steps=200, kwargs={"g": 12.0})
for name, fails_at, raises in (("Raising", 1, True), ("Nan", 1, False), ("LaterNan", 20, False)):
    gym.register(f"{name}-v0", Broken, kwargs={"fails_at": fails_at, "raises": raises})
