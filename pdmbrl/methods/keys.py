"""The keys that a user has set. None that would have no effect passes in silence."""

from collections.abc import Callable, Collection
from typing import Any, get_args

from pdmbrl.common.console import warn
from pdmbrl.common.errors import UserError
from pdmbrl.config.recipe import PolicyRecipe
from pdmbrl.config.train import MethodName, TrainConfig
from pdmbrl.methods import method_named
from pdmbrl.methods.method import Method
from pdmbrl.methods.plan import Overrides

# Rollouts, penalties and the schedule are the same for every learner.
KEYS_OF_EVERY_LEARNER = (
    *("algorithm", "updates", "discount", "penalty", "penalty_weight", "penalty_units", "anchor", "reach"),
    *("halt", "ceiling", "model_noise", "sampling", "rollout_length", "rollouts", "rollout_steps", "choice"),
)
KEYS_OF_DENSE_DYNAMICS = ("model.hidden", "model.draws")
# These need a clone, so "policy.*" does not cover them.
_NAMED_ALONE = ("policy.anchor", "policy.choice")


def overrides_for(method: Method, config: TrainConfig, own_dynamics: bool = False) -> Overrides:
    """The values that are set in `config`, and that `method` takes."""
    idle = KEYS_OF_DENSE_DYNAMICS if own_dynamics else ()
    return {
        key: value for key, value in _set(config).items() if _covers(method.takes, key) and key not in idle
    }


def optional_keys(config: TrainConfig) -> list[str]:
    """The keys that are set, among those that not every method uses."""
    default, keys = TrainConfig(), list(_set(config))
    keys += [
        key
        for key in ("stage", "reward", "reward_formula", "task_size", "limits")
        if getattr(config, key) != getattr(default, key)
    ]
    keys += [
        f"privacy.{key}"
        for key in ("epsilon", "noise_multiplier")
        if getattr(config.privacy, key) != getattr(default.privacy, key) and config.from_run is None
    ]
    return [key for key in keys if key != "policy.anchor" or config.policy.anchor]


def check_method_keys(method: Method, keys: Collection[str]) -> None:
    """Refuse the `keys` that `method` has no use for, but for those that it only warns of."""
    unused = [key for key in keys if not _covers(method.takes, key)]
    for key in unused:
        if not _covers(method.ignores, key):
            suited = _methods_where(lambda other, key=key: _covers(other.takes, key))
            raise UserError(
                f"method={method.name} has no {key}, which works with {suited} only. Leave out {key}."
            )
    warn_unused(f"method={method.name}", unused)


def check_learner(method: Method, algorithm: str | None) -> None:
    if algorithm and not _suits(method, algorithm):
        suited = _methods_where(lambda other: other.learns_dynamics and _suits(other, algorithm))
        raise UserError(f"policy.algorithm={algorithm} works with {suited} only. Leave it out.")


def warn_of_policy_keys(
    keys: Collection[str], recipe: PolicyRecipe, learner: str, own_keys: Collection[str] | None
) -> None:
    """`own_keys` are those that the `learner` says it reads, if it says."""
    names = [key.removeprefix("policy.") for key in keys if key.startswith("policy.")]
    if own_keys is not None:
        used = (*KEYS_OF_EVERY_LEARNER, *own_keys)
        warn_unused(f"The learner {learner}", [f"policy.{name}" for name in names if name not in used])
    if "penalty_units" in names and recipe.penalty == "value":
        warn_unused("policy.penalty=value", ["policy.penalty_units"])
    if "reach" in names and recipe.anchor == 0:
        warn_unused("A policy without an anchor", ["policy.reach"])


def warn_unused(user: str, keys: Collection[str]) -> None:
    if keys:
        warn(f"{user} does not use {', '.join(keys)}, so that setting has no effect.")


def _set(config: TrainConfig) -> dict[str, Any]:
    return {
        f"{group}.{name}": value
        for group in ("model", "prior", "start", "policy", "public")
        for name, value in vars(getattr(config, group)).items()
        if value is not None
    }


def _covers(patterns: Collection[str], key: str) -> bool:
    return key in patterns or (key not in _NAMED_ALONE and f"{key.partition('.')[0]}.*" in patterns)


def _suits(method: Method, algorithm: str) -> bool:
    return method.learners is None or algorithm in method.learners


def _methods_where(holds: Callable[..., bool]) -> str:
    return "method=" + " or ".join(name for name in get_args(MethodName) if holds(method_named(name)))
