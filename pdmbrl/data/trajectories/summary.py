"""Exact facts about a dataset. They are not private: they are for its holder's terminal."""

from dataclasses import dataclass

import numpy as np

from pdmbrl.data.trajectories.checks import check_environment, find_warnings, missing_observations
from pdmbrl.data.trajectories.dataset import Trajectories
from pdmbrl.tasks.task import Task


@dataclass(frozen=True)
class Summary:
    """`steps` counts rows, and `transitions` those whose next observation is known."""

    episodes: int
    steps: int
    transitions: int
    observation_dim: int
    action_dim: int
    discrete_actions: bool
    terminations: int
    shortest_episode: int
    longest_episode: int
    mean_return: float | None
    owners: int | None
    most_episodes_of_an_owner: int | None
    env: str | None
    recorded_env: str | None
    warnings: tuple[str, ...]
    gaps: int = 0
    """Places inside episodes where rows are missing."""
    missing_values: int = 0


def summarise(data: Trajectories, task: Task | None) -> Summary:
    if task is not None:
        check_environment(data, task)
    returns = data.returns()
    per_owner = None if data.owners is None else np.bincount(data.owners)
    return Summary(
        episodes=data.episodes,
        steps=data.steps,
        transitions=int(data.has_next.sum()),
        observation_dim=data.observation_dim,
        action_dim=data.action_dim,
        discrete_actions=data.discrete_actions,
        terminations=int(data.terminated.sum()),
        shortest_episode=int(data.lengths.min()),
        longest_episode=int(data.lengths.max()),
        mean_return=None if returns is None else float(returns.mean()),
        owners=None if per_owner is None else len(per_owner),
        most_episodes_of_an_owner=None if per_owner is None else int(per_owner.max()),
        env=None if task is None else task.env_id,
        recorded_env=data.recorded_env_id,
        warnings=tuple(find_warnings(data, task)),
        gaps=int(data.gaps.sum()),
        missing_values=int(missing_observations(data).sum()),
    )
