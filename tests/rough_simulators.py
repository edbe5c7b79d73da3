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


class Cart(gym.Env):
    """It earns its speed up to a limit, and less above that. Random actions stay five spreads below it."""

    LIMIT, STEPS = 0.3, 100
    observation_space, action_space = gym.spaces.Box(-2, 2, (1,)), gym.spaces.Box(-1, 1, (1,))

    def __init__(self, thrust=0.02):
        self.thrust = thrust

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.speed = self.np_random.normal(0, 0.03, 1).astype(np.float32)
        return self.speed, {}

    def step(self, action):
        self.speed = np.float32(0.98 * self.speed + self.thrust * action)
        return self.speed, float(self.LIMIT - abs(self.speed[0] - self.LIMIT)), False, False, {}


gym.register("Cart-v0", Cart, max_episode_steps=Cart.STEPS)
gym.register("WeakCart-v0", Cart, max_episode_steps=Cart.STEPS, kwargs={"thrust": 0.017})
gym.register("HeavyPendulum-v0", PendulumEnv, max_episode_steps=200, kwargs={"g": 12.0})
for name, fails_at, raises in (("Raising", 1, True), ("Nan", 1, False), ("LaterNan", 20, False)):
    gym.register(f"{name}-v0", Broken, kwargs={"fails_at": fails_at, "raises": raises})
