"""Random nested Gymnasium spaces, and an environment that refuses any action outside its space."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

KEYS = ("speed", "gap", "x10", "x2", "Mode", "arm")


def random_space(rng, depth=2):
    kind, shape = rng.integers(8 if depth else 6), tuple(rng.integers(1, 4, rng.integers(1, 3)).tolist())
    if kind == 0:
        return spaces.Discrete(int(rng.integers(2, 5)), start=int(rng.integers(-3, 4)))
    if kind == 1:
        return spaces.MultiDiscrete(rng.integers(2, 4, shape), start=rng.integers(-2, 3, shape))
    if kind == 2:
        return spaces.MultiBinary(shape if shape[1:] else shape[0])
    if kind == 3:
        return spaces.Box(int(rng.integers(3)), 9, shape, [np.int64, np.uint8, np.int32][rng.integers(3)])
    if kind < 6:
        return spaces.Box(-0.3, 0.1, shape[rng.integers(2) :], [np.float32, np.float64][kind - 4])
    return random_nest(rng, depth)


def random_nest(rng, depth=2):
    parts = [random_space(rng, depth - 1) for _ in range(rng.integers(1, 4))]
    if rng.random() < 0.4:
        return spaces.Tuple(parts)
    return spaces.Dict(list(zip(rng.permutation(KEYS).tolist(), parts, strict=False)))


def reordered(space):
    """The same space, with every Dict's keys in the opposite order."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, reordered(space[key])) for key in reversed(list(space))])
    return spaces.Tuple(map(reordered, space)) if isinstance(space, spaces.Tuple) else space


def batch_of(space, count, seed=0):
    batched = gym.vector.utils.batch_space(space, count)
    batched.seed(seed)
    return batched.sample()


class Draws(gym.Env):
    def __init__(self, observation_space, action_space, reward=lambda seen, action: 0.0):
        self.observation_space, self.action_space, self.reward = observation_space, action_space, reward
        self.seen = None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.seen, self.steps = self.observation_space.sample(), 0
        return self.seen, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        reward, self.seen = self.reward(self.seen, action), self.observation_space.sample()
        self.steps += 1
        return self.seen, reward, False, self.steps == 3, {}
