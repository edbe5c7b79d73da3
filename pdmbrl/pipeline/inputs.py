"""What a run is given, checked before anything is spent or written."""

import hashlib
from dataclasses import dataclass

import numpy as np

from pdmbrl.common.console import warn
from pdmbrl.common.errors import UserError
from pdmbrl.config.train import TrainConfig
from pdmbrl.data.trajectories.checks import actions_out_of_bounds, check_for_training
from pdmbrl.data.trajectories.dataset import Trajectories, row_blocks
from pdmbrl.data.trajectories.load import load_trajectories
from pdmbrl.methods.recipes import Problem
from pdmbrl.models.world import Spaces
from pdmbrl.tasks.task import Task, load_task
from pdmbrl.world.records import Records


@dataclass(frozen=True)
class Dataset:
    records: Records
    spaces: Spaces

    def digest(self) -> str:
        """Changes with any value, unlike the ledger's fingerprint. Sensitive."""
        data, digest = self.records.data, hashlib.sha256()
        columns = (data.observations, data.actions, data.rewards, data.next_observations, data.terminated)
        for column in (*columns, data.has_next, data.offsets, data.owners):
            for rows in row_blocks(0 if column is None else len(column), data.observation_dim):
                assert column is not None
                digest.update(column[rows].tobytes())
        return digest.hexdigest()


def load_dataset(config: TrainConfig) -> Dataset:
    data = load_trajectories(
        config.dataset,
        config.columns,
        env=config.env,
        encoding=config.encoding,
        date_format=config.date_format,
    )
    env_id = data.env_id if config.env is None else config.env
    task = load_task(env_id) if env_id and env_id.lower() != "none" and not data.discrete_actions else None
    check_for_training(data, task, needs_transitions=config.method != "bc")
    low, high = _action_bounds(config, data, task)
    if data.rewards is None and (config.prior.keep or 1) < 1:
        raise UserError(
            f"{data.source} has no rewards, so prior.keep cannot rank its episodes. Leave it out."
        )
    spaces = Spaces(
        data.observation_dim,
        tuple(low.tolist()),
        tuple(high.tolist()),
        data.rewards is not None,
        task.env_id if task else None,
    )
    return Dataset(Records(data), spaces)


def _action_bounds(
    config: TrainConfig, data: Trajectories, task: Task | None
) -> tuple[np.ndarray, np.ndarray]:
    if config.action_low is None:
        if task is not None:
            return task.action_low, task.action_high
        if data.action_bounds is not None and np.isfinite(data.action_bounds).all():
            return data.action_bounds
        raise UserError(
            f"{data.source} names no environment, so its action bounds are unknown, and reading them off the "
            "data would leak. Give env=ID, or action_low=... action_high=... "
            "(one number, or a list like [-1,0])."
        )
    if task is not None:
        raise UserError(
            f"{task.env_id} has action bounds of its own. "
            "Leave out action_low and action_high, or set env=none."
        )
    low, high = (np.array(bound, np.float32).ravel() for bound in (config.action_low, config.action_high))
    if not {len(low), len(high)} <= {1, data.action_dim}:
        raise UserError(
            f"{data.source} has actions of {data.action_dim} values, but action_low has {len(low)} and "
            f"action_high {len(high)}. Give one number, or one for each dimension."
        )
    low, high = np.broadcast_to(low, data.action_dim), np.broadcast_to(high, data.action_dim)
    if not (low < high).all():
        raise UserError(
            f"action_low must be below action_high, but they are {low.tolist()} and {high.tolist()}."
        )
    if message := actions_out_of_bounds(data, low, high):
        warn(f"{data.source}: {message}")
    return low, high


def problem_of(spaces: Spaces, horizon: int | None) -> Problem:
    task = load_task(spaces.env_id) if spaces.env_id else None
    return Problem(
        spaces.observation_dim,
        spaces.action_dim,
        spaces.has_reward,
        has_env=task is not None,
        knows_termination=task is not None and task.terminated is not None,
        may_terminate=task is None or not task.never_terminates,
        horizon=horizon or (task.horizon if task else None),
    )
