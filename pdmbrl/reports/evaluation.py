"""A released policy's return, in a real environment or by its world model's estimate."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from pdmbrl.common.console import track
from pdmbrl.common.errors import UserError
from pdmbrl.config.evaluate import EvaluateConfig
from pdmbrl.models.loading import SETTINGS_FILE, load_policy, load_world_model, read_training_settings
from pdmbrl.models.named_env import trusted_env
from pdmbrl.models.policy import Policy
from pdmbrl.runs.folder import RunFolder
from pdmbrl.tasks.envs import Env, make_env
from pdmbrl.tasks.task import Task, load_task

_SIDE_BY_SIDE = 50
_FALLBACK_HORIZON = 1000

_Episodes = tuple[NDArray[np.float64], NDArray[np.int64]]
"""Returns and lengths, each [episodes]."""
_Act = Callable[[NDArray[Any]], NDArray[Any]]
"""Observations [rows, obs] -> actions [rows, act]."""


@dataclass(frozen=True)
class Evaluation:
    """A policy's return, as `evaluate` measured it or the world model estimated it."""

    mean_return: float
    standard_error: float | None
    """Of the mean. None for a single episode."""
    episodes: int
    mean_length: float
    source: Literal["environment", "model estimate"]
    env: str | None
    normalised_score: float | None
    """D4RL's score, where the task has reference returns."""


def evaluate(config: EvaluateConfig) -> Evaluation:
    """Run the policy's most likely actions. Nothing is written, and no private data is read."""
    EvaluateConfig.require(config)
    policy = load_policy(config.run)
    folder = RunFolder.open(config.run)
    stated = read_training_settings(folder).env if folder.has(SETTINGS_FILE) or not config.env else None
    env_id = None if config.in_model else config.env or trusted_env(folder, stated)
    task = None if env_id is None else load_task(env_id)
    returns, lengths = _in_model(policy, config) if task is None else _in_environment(policy, task, config)
    mean = float(returns.mean())
    if not math.isfinite(mean):
        raise UserError(
            f"The return of {config.run} is not a finite number. Check the environment's rewards, and that "
            "the release is not damaged."
        )
    return Evaluation(
        mean_return=mean,
        standard_error=float(returns.std(ddof=1)) / math.sqrt(len(returns)) if len(returns) > 1 else None,
        episodes=len(returns),
        mean_length=float(lengths.mean()),
        source="model estimate" if task is None else "environment",
        env=None if task is None else task.env_id,
        normalised_score=None if task is None else task.normalised_score(mean),
    )


def _in_environment(policy: Policy, task: Task, config: EvaluateConfig) -> _Episodes:
    if (policy.observation_dim, len(policy.action_low)) != (task.observation_dim, task.action_dim):
        raise UserError(
            f"The policy takes {policy.observation_dim} observations and gives {len(policy.action_low)} "
            f"actions, but {task.env_id} has {task.observation_dim} and {task.action_dim}. "
            "Choose another `env`."
        )
    return _episodes(
        lambda batch: policy.predict(batch)[0], task, config.episodes, config.seed, config.horizon
    )


def random_return(env_id: str, episodes: int, seed: int) -> float:
    """The mean return of uniformly random actions: D4RL's figure where it has one, else measured."""
    task, rng = load_task(env_id), np.random.default_rng(seed)
    if task.reference is not None:
        return task.reference[0]

    def act(observations: NDArray[Any]) -> NDArray[Any]:
        return rng.uniform(task.action_low, task.action_high, (len(observations), task.action_dim))

    return float(_episodes(act, task, episodes, seed, None)[0].mean())


def _episodes(act: _Act, task: Task, count: int, seed: int, horizon: int | None) -> _Episodes:
    seeds = np.random.SeedSequence(seed).generate_state(count)
    batches = np.array_split(seeds, math.ceil(len(seeds) / _SIDE_BY_SIDE))
    horizon = horizon or task.horizon or _FALLBACK_HORIZON
    with ExitStack() as stack:
        envs = [stack.enter_context(make_env(task.env_id)) for _ in batches[0]]
        played = [_play(act, task, envs, batch, horizon) for batch in track(batches, "evaluation")]
    return np.concatenate([batch[0] for batch in played]), np.concatenate([batch[1] for batch in played])


def _play(act: _Act, task: Task, envs: list[Env], seeds: NDArray[Any], horizon: int) -> _Episodes:
    """One episode for each seed, with one batched call of the policy a step.

    Gymnasium's vector environments restart finished episodes; here they drop out and cost nothing more.
    """
    observations = np.array([env.reset(seed=int(seed))[0] for env, seed in zip(envs, seeds, strict=False)])
    returns, lengths = np.zeros(len(seeds)), np.zeros(len(seeds), dtype=np.int64)
    running = np.ones(len(seeds), dtype=bool)
    for _ in range(horizon):
        if not running.any():
            break
        lengths += running
        actions = act(observations[running]).clip(task.action_low, task.action_high).astype(np.float32)
        for index, action in zip(np.flatnonzero(running), actions, strict=True):
            observations[index], reward, terminated, truncated, _ = envs[index].step(action)
            returns[index] += float(reward)
            running[index] = not (terminated or truncated)
    return returns, lengths


@torch.no_grad()
def _in_model(policy: Policy, config: EvaluateConfig) -> _Episodes:
    try:
        world = load_world_model(config.run, config.env)
    except UserError as error:
        raise UserError(
            f"Without `env`, the return is estimated in the run's world model. {error}"
        ) from error
    if not world.spaces.has_reward:
        raise UserError("The run's data had no rewards, so its model cannot estimate a return. Give `env`.")
    generator = torch.Generator().manual_seed(config.seed)
    observations = world.reset(config.episodes, generator)
    returns = torch.zeros(config.episodes, dtype=torch.float64)
    lengths = torch.zeros(config.episodes, dtype=torch.int64)
    running = torch.ones(config.episodes, dtype=torch.bool)
    for _ in range(config.horizon or world.horizon):
        step = world.step(observations, policy(observations), generator)
        returns += torch.where(running, step.rewards, 0.0)
        lengths += running
        observations, running = step.next_observations, running & ~step.terminated
        if not running.any():
            break
    return returns.numpy(), lengths.numpy()
