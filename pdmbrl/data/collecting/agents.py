"""Stable-Baselines3 agents as behaviours: loaded from a checkpoint, or trained on the spot."""

import importlib
import json
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from pdmbrl.common.console import track, warn
from pdmbrl.common.errors import UserError
from pdmbrl.data.collecting.recording import Recorder
from pdmbrl.tasks.task import Task

Behaviour: TypeAlias = Callable[[NDArray[Any]], NDArray[Any]]

STEPS_BETWEEN_CHECKS = 100
RECENT_EPISODES = 5

# The module of a checkpoint's policy class tells which algorithm can load it. DDPG is a TD3.
_ALGORITHMS = {
    "stable_baselines3.sac.policies": ("stable_baselines3", "SAC"),
    "stable_baselines3.td3.policies": ("stable_baselines3", "TD3"),
    "stable_baselines3.common.policies": ("stable_baselines3", "A2C"),
    "sb3_contrib.tqc.policies": ("sb3_contrib", "TQC"),
}


def load_checkpoint(path: Path, task: Task, seed: int) -> Behaviour:
    """The policy in an SB3 zip. This unpickles parts of the file, which can run any code."""
    try:
        with zipfile.ZipFile(path) as archive:
            settings = json.loads(archive.read("data"))
        package, name = _ALGORITHMS[settings["policy_class"]["__module__"]]
    except (OSError, zipfile.BadZipFile, ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{path} is not a checkpoint of SAC, TD3, DDPG, PPO, A2C or TQC. Give a file from `model.save`."
        ) from error
    algorithm = _algorithm(package, "PPO" if "clip_range" in settings else name)
    warn(f"Loading {path} runs the pickle inside it. Use only checkpoints that you trust.")
    try:
        model = algorithm.load(path, device="cpu", custom_objects={"buffer_size": 1})
    except Exception as error:  # a pickle can raise anything
        raise UserError(f"Cannot load {path}: {error}. Save it again with this Stable-Baselines3.") from error
    sizes = gym.spaces.flatdim(model.observation_space), gym.spaces.flatdim(model.action_space)
    if sizes != (task.observation_dim, task.action_dim) or not isinstance(model.action_space, gym.spaces.Box):
        raise UserError(
            f"{path} maps {sizes[0]} observations to actions in {model.action_space}, but {task.env_id} has "
            f"{task.observation_dim} and {task.action_dim}. Set env to the task that it was trained on."
        )
    model.set_random_seed(seed)
    return _behaviour(model)


def train_sac(env: Recorder, seed: int, steps: int, target_return: float | None) -> Behaviour:
    """Learn for `steps`, or until recent episodes reach `target_return`."""

    def reached() -> bool:
        recent = env.returns[-RECENT_EPISODES:]
        enough = len(recent) == RECENT_EPISODES
        return target_return is not None and enough and sum(recent) / len(recent) >= target_return

    model = _sac(env, seed, steps)
    for done in track(range(0, steps, STEPS_BETWEEN_CHECKS), "Training SAC"):
        model.learn(min(STEPS_BETWEEN_CHECKS, steps - done), reset_num_timesteps=False)
        if reached():
            break
    if target_return is not None and not reached():
        warn(
            f"SAC did not reach a return of {target_return:.0f} in {steps:,} steps. Its last policy is used."
        )
    return _behaviour(model)


def learn_for_episodes(env: Recorder, seed: int, episodes: int, horizon: int) -> None:
    """Learn until `env` has recorded `episodes`."""
    model = _sac(env, seed, episodes * horizon)
    for episode in track(range(episodes), "Training SAC"):
        while len(env.returns) <= episode:
            model.learn(1, reset_num_timesteps=False)


def _sac(env: Recorder, seed: int, steps: int) -> Any:
    sac = _algorithm("stable_baselines3", "SAC")
    model = sac("MlpPolicy", env, buffer_size=min(steps, 10**6), learning_rate=1e-3, seed=seed, device="cpu")
    # The default logger makes a folder in /tmp on every call of `learn`.
    model.set_logger(importlib.import_module("stable_baselines3.common.logger").Logger(None, []))
    return model


def _algorithm(package: str, name: str) -> Any:
    try:
        return getattr(importlib.import_module(package), name)
    except ImportError as error:
        raise UserError(f"This behaviour needs {package}. Install it with: pip install {package}") from error


def _behaviour(model: Any) -> Behaviour:
    def act(observation: NDArray[Any]) -> NDArray[Any]:
        return np.ravel(model.predict(gym.spaces.unflatten(model.observation_space, observation))[0])

    return act
