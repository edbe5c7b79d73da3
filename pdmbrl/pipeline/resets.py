"""Last rows that do not show where they led, as when the state after a reset is stored in its place."""

from dataclasses import replace

import torch

from pdmbrl.common.console import warn
from pdmbrl.common.errors import UserError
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


def check_final_observations(data: Trajectories, formula_looks_ahead: bool, functions: list[str]) -> None:
    """A formula or the user's `functions` may go by where a terminal step led, which the model must see."""
    readers = ["reward_formula"] * formula_looks_ahead + functions
    if not readers or not (unseen := int((data.terminated & ~data.has_next).sum())):
        return
    remedy = "Store the next observations and, if each last row holds its own, set columns.final_obs=keep."
    if formula_looks_ahead and not data.has_next.any():
        raise UserError(f"reward_formula names a next observation, but {data.source} shows none. {remedy}")
    warn(
        f"{data.source}: {unseen:,} episodes terminate with no known next observation, so the model cannot "
        f"predict one there for {' or '.join(readers)}. {remedy}"
    )
