"""The public facts of a dataset's task, by which recipes are chosen."""

from pdmbrl.data.trajectories.dataset import Trajectories
from pdmbrl.methods.problem import Problem
from pdmbrl.models.spaces import Spaces
from pdmbrl.pipeline.structures import fitted_to
from pdmbrl.tasks.task import Task, load_task


def task_for(data: Trajectories, env_id: str | None, or_by_place: bool = False) -> Task | None:
    """The environment `env_id`, or else the data's own. With that id come the data's settings."""
    env_id = env_id or data.env_id
    if env_id is None or env_id.lower() == "none":
        return None
    if env_id != data.env_id:
        return fitted_to(load_task(env_id), data, or_by_place)
    return fitted_to(load_task(env_id, data.env_settings, data.reference_returns), data, or_by_place)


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
        schema=spaces.schema,
    )
