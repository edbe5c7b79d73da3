"""Gymnasium's discrete spaces, as the vectors of numbers that the rest of pdmbrl works with."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import gymnasium as gym
import numpy as np

from pdmbrl.tasks.envs import Env


def discrete_parts(space: gym.Space[Any]) -> tuple[range, ...]:
    """The values of each part of `space`. Empty unless all of it is discrete."""
    if isinstance(space, gym.spaces.Discrete):
        return (range(int(space.start), int(space.start + space.n)),)
    if isinstance(space, gym.spaces.MultiDiscrete):
        pairs = zip(space.start.ravel().tolist(), space.nvec.ravel().tolist(), strict=True)
        return tuple(range(start, start + count) for start, count in pairs)
    if isinstance(space, gym.spaces.MultiBinary):
        return (range(2),) * int(np.prod(space.shape))
    if isinstance(space, gym.spaces.Tuple) and all(isinstance(part, gym.spaces.Discrete) for part in space):
        return tuple(discrete_parts(part)[0] for part in space)
    return ()


def discrete_observations(env: Env) -> tuple[range, ...]:
    """Of an environment that `flattened` gave, as they were before that."""
    while isinstance(env, gym.wrappers.TransformAction | gym.wrappers.FlattenObservation):
        env = env.env
    return discrete_parts(env.observation_space)


def box_around(parts: Sequence[range]) -> gym.spaces.Box:
    low, high = (np.array([part[end] for part in parts], np.float32) for end in (0, -1))
    return gym.spaces.Box(low, high)


@contextmanager
def wrapped(open_env: Callable[[], AbstractContextManager[Env]], wrap: Callable[[Env], Env]) -> Iterator[Env]:
    with open_env() as env:
        yield wrap(env)


def with_vector_actions(env: Env) -> Env:
    """Taking each discrete action as the number nearest to it."""
    space = env.action_space

    def own(action: Any) -> Any:
        whole = np.rint(action).astype(np.int64)
        if isinstance(space, gym.spaces.Discrete):
            return int(whole.item())
        return (
            tuple(whole.tolist()) if space.shape is None else whole.reshape(space.shape).astype(space.dtype)
        )

    return gym.wrappers.TransformAction(env, own, box_around(discrete_parts(space)))


def with_indices(env: Env, parts: Sequence[range]) -> Env:
    """Giving one-hot observations as their own numbers."""
    stops = np.cumsum([len(part) for part in parts])

    def own(one_hot: Any) -> Any:
        pieces = zip(parts, np.split(one_hot, stops[:-1]), strict=True)
        return np.array([part[piece.argmax()] for part, piece in pieces], np.float32)

    return gym.wrappers.TransformObservation(env, own, box_around(parts))
