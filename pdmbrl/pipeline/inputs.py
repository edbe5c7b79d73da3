"""What a run is given, checked before anything is spent or written."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np

from pdmbrl.common.console import warn
from pdmbrl.common.errors import UserError
from pdmbrl.config.train import TrainConfig
from pdmbrl.data.trajectories.checks import actions_out_of_bounds, check_for_training
from pdmbrl.data.trajectories.dataset import Trajectories, row_blocks
from pdmbrl.data.trajectories.load import DataSource
from pdmbrl.methods import method_named
from pdmbrl.methods.problem import Problem
from pdmbrl.models.world import Spaces
from pdmbrl.pipeline.reading import read_data
from pdmbrl.tasks.task import Task, load_task
from pdmbrl.world.records import Records

Bound = float | tuple[float, ...] | None


@dataclass(frozen=True)
class Dataset:
    records: Records
    spaces: Spaces
    task: Task | None = None

    def digest(self) -> str:
        """Changes with any value, unlike the ledger's fingerprint. Sensitive."""
        return content_digest(self.records.data)


def content_digest(data: Trajectories) -> str:
    digest = hashlib.sha256()
    columns = (data.observations, data.actions, data.rewards, data.next_observations, data.terminated)
    for column in (*columns, data.has_next, data.offsets, data.owners):
        for rows in row_blocks(0 if column is None else len(column), data.observation_dim):
            assert column is not None
            digest.update(column[rows].tobytes())
    return digest.hexdigest()


def task_for(data: Trajectories, env_id: str | None) -> Task | None:
    """The environment `env_id`, or else the data's own. With that id come the data's settings."""
    env_id = env_id or data.env_id
    if env_id is None or env_id.lower() == "none" or data.discrete_actions:
        return None
    if env_id != data.env_id:
        return load_task(env_id)
    return load_task(env_id, data.env_settings, data.reference_returns)


def load_dataset(config: TrainConfig, given: DataSource | None = None, env: Task | None = None) -> Dataset:
    """`given` and `env` are the data and the environment that a Python caller passed."""
    # Only a stock environment's time limit can be looked up by its id.
    env_id = None if env is None else env.env_id if env.registered and not env.settings else "none"
    data = read_data(config, given, env_id)
    task = env or task_for(data, config.env)
    check_for_training(data, task, needs_transitions=method_named(config.method).learns_dynamics)
    if data.rewards is None and (config.prior.keep or 1) < 1:
        raise UserError(
            f"{data.source} has no rewards, so prior.keep cannot rank its episodes. Leave it out."
        )
    low, high = _action_bounds(data, task, config.action_low, config.action_high)
    spaces = Spaces(data.observation_dim, tuple(low.tolist()), tuple(high.tolist()), data.rewards is not None)
    if task is not None and task.registered:
        reference = data.reference_returns if task.reference == data.reference_returns else None
        spaces = replace(
            spaces, env_id=task.env_id, env_settings=dict(task.settings), reference_returns=reference
        )
    return Dataset(Records(data), spaces, task)


def _action_bounds(
    data: Trajectories, task: Task | None, given_low: Bound, given_high: Bound
) -> tuple[np.ndarray, np.ndarray]:
    if given_low is None:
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
    low, high = (np.array(bound, np.float32).ravel() for bound in (given_low, given_high))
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


def problem_of(
    spaces: Spaces, horizon: int | None, has_env: bool, own_termination: bool = False, task_size: str = "auto"
) -> Problem:
    task = spaces.task()
    return Problem(
        spaces.observation_dim,
        spaces.action_dim,
        spaces.has_reward,
        has_env=has_env,
        knows_termination=own_termination or (task is not None and task.terminated is not None),
        may_terminate=own_termination or task is None or not task.never_terminates,
        horizon=horizon,
        task_size=task_size,
    )
