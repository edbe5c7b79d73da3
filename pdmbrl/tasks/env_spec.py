"""What a dataset says of the environment that it was recorded in. Only plain numbers are taken from it."""

import math
from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from pdmbrl.config.limits import MAX_HORIZON
from pdmbrl.tasks.envs import installed_version

TIME_LIMIT_KEY = "max_episode_steps"
MAX_LIST_LENGTH = 16
# A whole number may size an array or a loop, and `frame_skip` multiplies the cost of every step.
MAX_WHOLE_SETTING, MAX_FRAME_SKIP = 10_000, 100
_ARGUMENTS_OF_MAKE = ("id", "disable_env_checker", "render_mode")


def own_settings(spec: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """How a serialised `EnvSpec` differs from the registered one: the settings, and the names left out."""
    installed = installed_version(str(spec.get("id")))
    if installed is None:
        return {}, []
    registered = gym.registry[installed]
    defaults = {**registered.kwargs, TIME_LIMIT_KEY: registered.max_episode_steps}
    stated = {**(spec.get("kwargs") or {}), **{key: spec[key] for key in [TIME_LIMIT_KEY] if key in spec}}
    stated.pop("render_mode", None)  # It does not change the task.
    changed = {key: value for key, value in stated.items() if _listed(defaults.get(key, math.nan)) != value}
    settings = {key: value for key, value in changed.items() if is_plain_setting(key, value)}
    wrappers = [f"the wrapper {wrapper.get('name')}" for wrapper in spec.get("additional_wrappers") or ()]
    return settings, [*(key for key in changed if key not in settings), *wrappers]


def is_plain_setting(key: object, value: object) -> bool:
    """Whether this is a number, a boolean or a short list of numbers, and so can name no file and no code."""
    if most := {TIME_LIMIT_KEY: MAX_HORIZON, "frame_skip": MAX_FRAME_SKIP}.get(str(key)):
        return type(value) is int and 0 < value <= most
    values = value if isinstance(value, list | tuple) and len(value) <= MAX_LIST_LENGTH else [value]
    if any(isinstance(number, int) and abs(number) > MAX_WHOLE_SETTING for number in values):
        return False
    return str(key).isidentifier() and key not in _ARGUMENTS_OF_MAKE and all(map(_is_number, values))


def reference_returns(low: Any, high: Any) -> tuple[float, float] | None:
    """The returns that score 0 and 100, if they are numbers in that order."""
    return (float(low), float(high)) if _is_number(low) and _is_number(high) and low < high else None


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < 1e300


def _listed(default: object) -> object:
    return list(default) if isinstance(default, tuple) else default
