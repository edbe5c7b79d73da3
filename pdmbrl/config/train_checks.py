"""Mistakes in the settings of `train` that can be told without the data."""

import typing
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any

from pdmbrl.common.errors import UserError
from pdmbrl.config.train import ModelConfig, PriorConfig, TrainConfig

MOPO_MODEL_KEYS = ("members", "hidden", "rounds", "batch_size", "learning_rate")


def settings_of(config: Any, prefix: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Every setting's dotted key, value and annotation."""
    annotations = typing.get_type_hints(type(config))
    for field in fields(config):
        value = getattr(config, field.name)
        if is_dataclass(value):
            yield from settings_of(value, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name.replace("from_run", "from"), value, annotations[field.name]


def chosen(group: Any) -> dict[str, Any]:
    """The settings of `group` that the user did not leave to the method."""
    return {name: value for name, value in vars(group).items() if value is not None}


def check_settings(config: TrainConfig) -> None:
    TrainConfig.require(config)
    for broken, message in _conflicts(config):
        if broken:
            raise UserError(message)


def _conflicts(config: TrainConfig) -> Iterator[tuple[bool, str]]:
    method, privacy = config.method, config.privacy
    yield config.resume and not config.out, "resume=true needs the run's folder. Add out=FOLDER."
    yield (
        (config.action_low is None) != (config.action_high is None),
        "Give both action_low and action_high, or neither.",
    )
    yield (
        privacy.noise_multiplier is not None and method != "primorl",
        "privacy.noise_multiplier works with method=primorl only. Give privacy.epsilon.",
    )
    yield (
        privacy.noise_multiplier is not None and privacy.epsilon != type(privacy)().epsilon,
        "Give privacy.noise_multiplier or privacy.epsilon, not both: each follows from the other.",
    )
    yield method == "bc" and config.reward is not None, "method=bc uses no reward. Leave out reward."
    yield method == "bc" and config.stage == "model", "method=bc learns no world model. Leave out stage."
    yield (
        config.stage == "model" and (config.from_run is not None or config.reward is not None),
        "stage=model trains no policy, so it has no use for from or reward. Leave one of them out.",
    )
    yield (
        config.from_run is not None and (config.model != ModelConfig() or config.prior != PriorConfig()),
        "from reuses a finished world model, so model.* and prior.* cannot change. Leave them out.",
    )
    for name, network in (("model", config.model), ("prior", config.prior)):
        yield (
            network.optimiser == "natural" and bool(network.local_epochs),
            f"{name}.optimiser=natural takes one gradient from each unit. Leave out {name}.local_epochs.",
        )
    yield (
        config.policy.algorithm == "ppo" and method != "private",
        "policy.algorithm=ppo works with method=private only. Leave it out.",
    )
    unused = sorted(set(chosen(config.model)) - set(MOPO_MODEL_KEYS))
    yield (
        method == "mopo" and bool(unused),
        f"method=mopo uses no DP-FedAvg, so it has no model.{', model.'.join(unused)}. Leave that out.",
    )
    yield (
        method in ("mopo", "primorl") and config.prior != PriorConfig(),
        f"method={method} has no behaviour prior. Leave out prior.*, or use method=private.",
    )
    yield (
        method in ("mopo", "primorl") and bool(config.policy.anchor),
        f"method={method} has no prior to anchor to. Leave out policy.anchor, or use method=private.",
    )
