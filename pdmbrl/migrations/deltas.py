"""Runs that began while the default delta was fixed saved it among their settings, and go on with it."""

from dataclasses import replace
from typing import TypeVar

from pdmbrl.config.estimate import EstimateConfig
from pdmbrl.config.reward import RewardConfig
from pdmbrl.config.train import TrainConfig
from pdmbrl.runs.lifecycle import Start

Config = TypeVar("Config", TrainConfig, RewardConfig, EstimateConfig)

_FIXED_DEFAULT = 1e-5


def with_original_delta(config: Config, start: Start | None) -> Config:
    saved = start.settings.get("privacy") if start else None
    if config.privacy.delta is None and isinstance(saved, dict) and saved.get("delta") == _FIXED_DEFAULT:
        return replace(config, privacy=replace(config.privacy, delta=_FIXED_DEFAULT))
    return config
