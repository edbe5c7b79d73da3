"""Runs that took their data at its word, as all did up to release e8c2dc2, go on reading it so."""

from dataclasses import replace
from typing import TypeVar

from pdmbrl.config.inspect import InspectConfig
from pdmbrl.config.reward import RewardConfig
from pdmbrl.config.train import TrainConfig
from pdmbrl.data.tables.reading import EARLIER
from pdmbrl.runs.lifecycle import Start

Config = TypeVar("Config", TrainConfig, RewardConfig, InspectConfig)

_FIRST_STRICT_VERSION = 3


def reads_leniently(start: Start | None) -> bool:
    return start is not None and start.facts.get("version", 1) < _FIRST_STRICT_VERSION


def with_original_reading(config: Config, start: Start | None) -> Config:
    """With the keys under which the data has the digests that the run stored."""
    if not reads_leniently(start):
        return config
    return replace(config, columns={**(config.columns or {}), **EARLIER})


def takes_episodes_whole(start: Start | None) -> bool:
    """Release 5ea8177 looked neither for gaps in time nor for resets."""
    return start is not None and start.is_early


def with_original_episodes(config: TrainConfig, start: Start | None) -> TrainConfig:
    """As `with_original_reading`, for the data of a training run."""
    config = with_original_reading(config, start)
    if not takes_episodes_whole(start):
        return config
    return replace(config, columns={"interval": "none"} | (config.columns or {}))
