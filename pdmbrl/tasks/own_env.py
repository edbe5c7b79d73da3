"""A user's own environment, given as an object or as a function that makes one."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np

from pdmbrl.common.errors import UserError, blamed_on
from pdmbrl.tasks.env_spec import own_settings
from pdmbrl.tasks.envs import Env
from pdmbrl.tasks.task import Task, describe, load_task

EnvSource: TypeAlias = str | Env | Callable[[], Env]
"""A Gymnasium id, an environment, or a function that makes one."""

_TRIAL_EPISODES, _TRIAL_STEPS = 5, 100


def task_of(env: EnvSource) -> Task:
    """One of Gymnasium's own tasks if `env` behaves exactly as that does, and otherwise a task with no id."""
    if isinstance(env, str):
        return load_task(env)
    first = _made(env)
    name = f"the environment {type(first.unwrapped).__name__}"
    with blamed_on(f"Reading the spaces of {name}"):
        # An object that the user holds is never closed, and a function may well return such a one.
        task = replace(describe(name, lambda: nullcontext(first)), copyable=False)
    trial = _trial(task)
    if (known := _claimed_task(first)) and _same_spaces(known, task) and _trial(known) == trial:
        return known
    if (second := _made(env)).unwrapped is first.unwrapped:
        return task
    second.close()
    first.close()
    return describe(name, lambda: _made(env))


def _made(env: Any) -> Env:
    made = env
    if callable(env) and not isinstance(env, gym.Env):
        with blamed_on("env()", "It must make an environment from no arguments."):
            made = env()
    if not isinstance(made, gym.Env):
        raise UserError(
            f"env must be one gymnasium.Env, or a function that makes one, but gives {type(made).__name__}. "
            "Write, for example, env=lambda: gymnasium.make('Pendulum-v1')."
        )
    return made


def _claimed_task(env: Env) -> Task | None:
    """The task that the spec names, if Gymnasium ships it, so that any other program can create it too."""
    spec = env.spec
    shipped = gym.registry.get(spec.id) if spec else None
    if spec is None or shipped is None or not str(shipped.entry_point).startswith("gymnasium."):
        return None
    stated = {"id": spec.id, "kwargs": spec.kwargs, "max_episode_steps": spec.max_episode_steps}
    settings, left_out = own_settings(stated)
    return None if left_out or spec.additional_wrappers else load_task(spec.id, settings)


def _same_spaces(first: Task, second: Task) -> bool:
    return all(
        getattr(first, name) == getattr(second, name) for name in ("horizon", "observations", "actions")
    )


def _trial(task: Task) -> list[Any]:
    """All that the environment answers to a few fixed episodes."""
    rng, answers = np.random.default_rng(0), []
    remedy = "It must follow Gymnasium's interface: reset(seed=...) returns two values, and step five."
    with blamed_on(f"Trying out {task.env_id}", remedy), task.open() as env:
        for episode in range(_TRIAL_EPISODES):
            observation, _ = env.reset(seed=episode)
            answers.append(np.asarray(observation, float).tolist())
            for action in rng.uniform(task.action_low, task.action_high, (_TRIAL_STEPS, task.action_dim)):
                observation, reward, terminated, truncated, _ = env.step(action.astype(np.float32))
                answers.append([np.asarray(observation, float).tolist(), float(reward), bool(terminated)])
                if terminated or truncated:
                    break
    return answers
