"""Real Gymnasium and dm_control environments."""

import difflib
import importlib.util
import os
import re
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np

from pdmbrl.common.errors import UserError
from pdmbrl.common.imports import import_named

Env: TypeAlias = gym.Env[Any, Any]

DM_CONTROL_PREFIX = "dm_control/"


def family(env_id: str) -> str:
    """The id without its module and version: `Hopper-v5` gives `Hopper`."""
    return re.sub(r"-v\d+$", "", env_id.rpartition(":")[2])


def make_env(env_id: str, settings: Mapping[str, Any] | None = None) -> Env:
    if env_id.startswith(DM_CONTROL_PREFIX) and not _register_dm_control():
        raise UserError(f"{env_id} needs dm_control. Install it with: pip install shimmy dm_control")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            if ":" in env_id:
                import_named(env_id.partition(":")[0])
            with _quiet_mujoco(env_id):
                return gym.make(env_id, disable_env_checker=True, **(settings or {}))
    except (gym.error.Error, ImportError) as error:
        raise UserError(f"Cannot create the environment {env_id}: {_cause(env_id, error)}") from error
    except Exception as error:  # Its code is someone else's, and its settings may be a stranger's.
        raise UserError(
            f"Cannot create the environment {env_id} with {dict(settings or {})}: {error}"
        ) from error


def flattened_space(env: Env) -> gym.Space[Any] | None:
    """The observation space that a wrapper of `env` flattens, if one does."""
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.FlattenObservation):
            return env.env.observation_space
        env = env.env
    return None


def time_limit(env: Env) -> int | None:
    """The number of steps after which the environment truncates, if it declares one."""
    limits, layer = [], env
    while isinstance(layer, gym.Wrapper):
        # An environment that was built by hand has no spec to hold its limit.
        limits += [layer._max_episode_steps] if isinstance(layer, gym.wrappers.TimeLimit) else []
        layer = layer.env
    if limits:
        return min(limits)
    if env.spec is not None and env.spec.max_episode_steps is not None:
        return env.spec.max_episode_steps
    # dm_control keeps its limit to itself, as a float that may be infinite.
    limit = getattr(getattr(env.unwrapped, "_env", None), "_step_limit", np.inf)
    return int(np.ceil(limit)) if np.isfinite(limit) else None


def installed_version(env_id: str) -> str | None:
    """`env_id` if it can be created here, else the next version of it that can, else the newest, else None.

    The next is the closest: MuJoCo's v4 tasks replay logs of v2, while v5 changed rewards and friction.
    The id may come from a dataset, so it is only looked up: nothing that it names is imported.
    """
    if env_id.startswith(DM_CONTROL_PREFIX):
        _register_dm_control()
    # Gymnasium keeps retired versions registered, with a function that raises as their entry point.
    versions = {
        spec.id: spec.version or 0
        for spec in gym.registry.values()
        if family(spec.id) == family(env_id) and not _is_retired(spec.entry_point)
    }
    if env_id in versions:
        return env_id
    versions.pop("Pusher-v4", None)  # It is registered, but refuses to run under MuJoCo 3.
    asked = re.search(r"-v(\d{1,9})$", env_id)
    later = [name for name, version in versions.items() if asked and version >= int(asked[1])]
    return (
        min(later, key=versions.__getitem__)
        if later
        else max(versions, key=versions.__getitem__, default=None)
    )


@contextmanager
def _quiet_mujoco(env_id: str) -> Iterator[None]:
    """MuJoCo warns about Gymnasium's own model files, and logs that to a file in the working folder."""
    spec = gym.registry.get(env_id)
    is_mujoco = spec is not None and str(spec.entry_point).startswith("gymnasium.envs.mujoco")
    if not (is_mujoco or "mujoco" in sys.modules) or importlib.util.find_spec("mujoco") is None:
        yield
        return
    mujoco = importlib.import_module("mujoco")
    previous = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda message: None)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(previous)


def _is_retired(entry_point: object) -> bool:
    return callable(entry_point) and getattr(entry_point, "__module__", "") == "gymnasium.envs"


def _register_dm_control() -> bool:
    os.environ.setdefault("MUJOCO_GL", "disable")  # nothing is rendered, and there may be no display
    try:
        importlib.import_module("dm_control")
        importlib.import_module("shimmy")
    except ImportError:
        return False
    return True


def _cause(env_id: str, error: Exception) -> str:
    if isinstance(error, gym.error.DependencyNotInstalled):
        return str(error)
    other = installed_version(env_id)
    if other not in (None, env_id):
        return f"that version is not available. Use env={other}."
    if env_id in gym.registry or ":" in env_id:
        return f"{error}. Install the package that provides it."
    similar = difflib.get_close_matches(env_id, list(gym.registry), n=1)
    if similar:
        return f"no such id is registered. Did you mean {installed_version(similar[0]) or similar[0]}?"
    return "no such id is registered. For another package's environment, write env=package:Name-v0."
