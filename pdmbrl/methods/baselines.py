"""What the baselines go by. Each has a recipe for small tasks, and one for large ones."""

from pdmbrl.methods.facts import TaskFacts
from pdmbrl.stages.lengths import Lengths

_SMALL_TASK_VALUES, _USUAL_HORIZON, _SHORT_HORIZON = 10, 1000, 300


def is_small(task: TaskFacts) -> bool:
    if task.task_size == "auto":
        return len(task.schema.observations) + len(task.schema.actions) <= _SMALL_TASK_VALUES
    return task.task_size == "small"


def horizon(task: TaskFacts) -> int:
    return task.horizon or _USUAL_HORIZON


def lengths(task: TaskFacts) -> Lengths:
    return Lengths(task.horizon, 0.02 * (not task.horizon), endings_share=0.01 * task.learns_endings)


def sac_updates(task: TaskFacts) -> int:
    """A long episode suggests short time steps, over which an action takes longer to show its worth."""
    return 10_000 if is_small(task) and horizon(task) <= _SHORT_HORIZON else 40_000
