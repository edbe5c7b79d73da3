"""A released policy's return, in a real environment or by its world model's estimate."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from pdmbrl.common.compute import exact_float32
from pdmbrl.common.console import track, warn
from pdmbrl.common.cores import shared_cores
from pdmbrl.common.errors import UserError, blamed_on
from pdmbrl.config.evaluate import EvaluateConfig
from pdmbrl.loading.releases import SETTINGS_FILE, load_policy, open_release, read_training_settings
from pdmbrl.models.named_env import trusted_env, without_module
from pdmbrl.models.policy import Policy
from pdmbrl.models.world import Simulator
from pdmbrl.nets.modules import ModuleFactory
from pdmbrl.runs.folder import RunFolder
from pdmbrl.tasks.envs import Env
from pdmbrl.tasks.matching import sides_of
from pdmbrl.tasks.own_env import EnvSource, task_of
from pdmbrl.tasks.step_functions import StepFunction
from pdmbrl.tasks.task import Task, load_task

_SIDE_BY_SIDE = 50
_FALLBACK_HORIZON = 1000

_Episodes = tuple[NDArray[np.float64], NDArray[np.int64]]
"""Returns and lengths, each [episodes]."""
_Act = Callable[[NDArray[Any], Any], tuple[NDArray[Any], Any]]
"""Observations [rows, obs] and a memory [rows, ...] or None -> actions [rows, act], and the next memory."""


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


@shared_cores()
@exact_float32()
def evaluate(
    config: EvaluateConfig,
    *,
    env: EnvSource | None = None,
    dynamics: ModuleFactory | None = None,
    reward_fn: StepFunction | None = None,
    termination_fn: StepFunction | None = None,
) -> Evaluation:
    """Play a released policy's most likely actions. Nothing is written, and no private data is read.

    Args:
        config: The run, and how many episodes to play.
        env: A Gymnasium environment, or a function that makes one, in place of the run's own.
        dynamics: For the world model's estimate: as in `load_world_model`.
        reward_fn: Likewise.
        termination_fn: Likewise.

    Raises:
        UserError: If the release is damaged, or the environment does not fit the policy.
    """
    EvaluateConfig.require(config)
    if env is not None and (config.env is not None or config.in_model):
        raise UserError("`env` is passed as an argument, so leave the config's `env` and `in_model` out.")
    policy = load_policy(config.run)
    if env is not None and not isinstance(env, str):
        task: Task | None = task_of(env)
    else:
        task = None if config.in_model else task_of_run(RunFolder.open(config.run), env or config.env)
    if task is None:
        world = _estimating_model(config.run, config.env, dynamics, reward_fn, termination_fn)
        returns, lengths = _in_model(policy.in_model(), world, config.episodes, config.seed, config.horizon)
    else:
        if reward_fn or termination_fn:
            warn(
                f"{task.env_id} gives its own rewards and terminations, so the functions passed are not used."
            )
        task = task.seen_as(*sides_of(policy.schema), "the policy", _went_by_place(policy, config.run))
        _check_fit(policy, task)
        returns, lengths = _episodes(
            partial(_predicted, policy), task, config.episodes, config.seed, config.horizon
        )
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


def task_of_run(folder: RunFolder, named: str | None) -> Task | None:
    """The environment that the user `named`, or else the run's. With the run's id come the run's settings."""
    if named and not folder.has(SETTINGS_FILE):
        return load_task(named)
    stated = read_training_settings(folder)
    if (env_id := named or trusted_env(folder, stated.env)) is None:
        return None
    if without_module(env_id) != without_module(stated.env or ""):
        return load_task(env_id)
    reference = stated.reference_returns
    return load_task(env_id, stated.env_settings, (reference[0], reference[1]) if reference else None)


def _went_by_place(policy: Policy, run: str | Path) -> bool:
    """Whether the run had an environment and yet states no space, so that its names may fit no key."""
    folder, schema = RunFolder.open(run), policy.schema
    if schema.observation_space or schema.action_space or not folder.has(SETTINGS_FILE):
        return False
    stated = read_training_settings(folder)
    return stated.env is not None or "env" in stated.own_parts


def _predicted(policy: Policy, observations: NDArray[Any], memory: Any) -> tuple[NDArray[Any], Any]:
    """With the actions as rows, which the task turns into its own."""
    actions, memory = policy.predict(observations, memory)
    space = policy.schema.action_space
    rows = space.columns(actions) if space and space.is_declared else actions
    return np.asarray(rows).reshape(len(observations), -1), memory


def _check_fit(policy: Policy, task: Task) -> None:
    if (policy.observation_dim, len(policy.action_low)) != (task.observation_dim, task.action_dim):
        raise UserError(
            f"The policy takes {policy.observation_dim} observations and gives {len(policy.action_low)} "
            f"actions, but {task.env_id} has {task.observation_dim} and {task.action_dim}. "
            "Choose another `env`."
        )
    if any(column.has_names for column in (*policy.schema.observations, *policy.schema.actions)):
        raise UserError(f"The policy takes or gives names, and {task.env_id} only numbers. Leave out `env`.")


def random_return(task: Task, episodes: int, seed: int) -> float:
    """The mean return of uniformly random actions: D4RL's figure where it has one, else measured."""
    rng = np.random.default_rng(seed)
    if task.reference is not None:
        return task.reference[0]

    def act(observations: NDArray[Any], _: None) -> tuple[NDArray[Any], None]:
        return task.random_actions(rng, len(observations)), None

    return float(_episodes(act, task, episodes, seed, None)[0].mean())


def _episodes(act: _Act, task: Task, count: int, seed: int, horizon: int | None) -> _Episodes:
    seeds = np.random.SeedSequence(seed).generate_state(count)
    batches = np.array_split(seeds, math.ceil(len(seeds) / (_SIDE_BY_SIDE if task.copyable else 1)))
    horizon = horizon or task.horizon or _FALLBACK_HORIZON
    with blamed_on(f"Playing {task.env_id}"), ExitStack() as stack:
        envs = [stack.enter_context(task.open()) for _ in batches[0]]
        played = [_play(act, task, envs, batch, horizon) for batch in track(batches, "evaluation")]
    return np.concatenate([batch[0] for batch in played]), np.concatenate([batch[1] for batch in played])


def _play(act: _Act, task: Task, envs: list[Env], seeds: NDArray[Any], horizon: int) -> _Episodes:
    """One episode for each seed, with one batched call of the policy a step.

    Gymnasium's vector environments restart finished episodes; here they drop out and cost nothing more.
    """
    observations = np.array([env.reset(seed=int(seed))[0] for env, seed in zip(envs, seeds, strict=False)])
    returns, lengths = np.zeros(len(seeds)), np.zeros(len(seeds), dtype=np.int64)
    running, memory = np.ones(len(seeds), dtype=bool), None
    for _ in range(horizon):
        if not running.any():
            break
        lengths += running
        playing, (actions, memory) = np.flatnonzero(running), act(observations[running], memory)
        actions = actions.clip(task.action_low, task.action_high).astype(np.float32)
        for index, action in zip(playing, actions, strict=True):
            observations[index], reward, terminated, truncated, _ = envs[index].step(action)
            returns[index] += float(reward)
            running[index] = not (terminated or truncated)
        memory = None if memory is None else memory[running[playing]]
    return returns, lengths


def _estimating_model(
    run: str | Path,
    named: str | None,
    dynamics: ModuleFactory | None,
    reward_fn: StepFunction | None,
    termination_fn: StepFunction | None,
) -> Simulator:
    """The environment that the user `named` matters only if it is the run's: it vouches for that module."""
    stated = named and read_training_settings(RunFolder.open(run)).env
    env = named if named and stated and without_module(named) == without_module(stated) else None
    try:
        world = open_release(run, env, dynamics, reward_fn, termination_fn).simulator
    except UserError as error:
        raise UserError(
            f"Without `env`, the return is estimated in the run's world model. {error}"
        ) from error
    if not world.gives_rewards:
        raise UserError(
            "The run's data had no rewards, so its model cannot estimate a return. Give `env`, or from "
            "Python a reward_fn."
        )
    return world


@torch.no_grad()
def _in_model(policy: Policy, world: Simulator, count: int, seed: int, horizon: int | None) -> _Episodes:
    generator = torch.Generator().manual_seed(seed)
    observations = world.reset(count, generator)
    returns = torch.zeros(count, dtype=torch.float64)
    lengths = torch.zeros(count, dtype=torch.int64)
    running = torch.ones(count, dtype=torch.bool)
    for _ in range(horizon or world.horizon):
        step = world.step(observations, policy(observations), generator)
        returns += torch.where(running, step.rewards, 0.0)
        lengths += running
        observations, running = step.next_observations, running & ~step.terminated
        if not running.any():
            break
    return returns.numpy(), lengths.numpy()
