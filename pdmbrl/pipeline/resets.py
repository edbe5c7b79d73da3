"""Next observations that belong to the following episode, as D4RL's files store after a fall."""

from dataclasses import replace

import torch

from pdmbrl.common.console import warn
from pdmbrl.data.trajectories.dataset import Trajectories
from pdmbrl.tasks.task import Task


def without_resets(data: Trajectories, task: Task | None) -> Trajectories:
    """Where an episode terminates in a state that the task's rule lets go on, that state is not known."""
    if task is None or task.terminated is None or task.never_terminates:
        return data
    ends = data.last_rows[(data.terminated & data.has_next)[data.last_rows]]
    resets = ends[~task.terminated(torch.from_numpy(data.next_observations[ends])).numpy()]
    if not len(resets):
        return data
    warn(
        f"{data.source}: {len(resets):,} episodes terminate in an observation at which {task.env_id} "
        "would go on. It seems to be the first of another episode, and is not learned from."
    )
    has_next, following = data.has_next.copy(), data.next_observations.copy()
    has_next[resets], following[resets] = False, data.observations[resets]
    return replace(data, has_next=has_next, next_observations=following)
