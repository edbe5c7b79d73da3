"""Runs that took their data at its word, as all did up to release e8c2dc2, go on reading it so."""

from dataclasses import replace
from typing import TypeVar

from pdmbrl.config.inspect import InspectConfig
from pdmbrl.config.reward import RewardConfig
from pdmbrl.config.train import TrainConfig
from pdmbrl.data.tables.reading import EARLIER
from pdmbrl.data.trajectories.dataset import Trajectories
from pdmbrl.migrations.spellings import earlier_stand_ins
from pdmbrl.runs.lifecycle import Start

Config = TypeVar("Config", TrainConfig, RewardConfig, InspectConfig)

_FIRST_STRICT_VERSION = 3


def reads_leniently(start: Start | None) -> bool:
    return start is not None and start.facts.get("version", 1) < _FIRST_STRICT_VERSION


def with_original_reading(config: Config, start: Start | None) -> Config:
    """With the keys under which the data has the digests that the run stored."""
    if not reads_leniently(start):
        return config
    return replace(config, columns=(config.columns or {}) | dict(EARLIER))


def with_earlier_stand_ins(data: Trajectories) -> Trajectories:
    if not data.spellings:
        return data
    seen, reached, taken = data.observations.copy(), data.next_observations.copy(), data.actions.copy()
    books = {}
    for table, names in (
        (seen, data.observation_names),
        (reached, data.observation_names),
        (taken, data.action_names),
    ):
        for index, name in enumerate(names):
            if name in data.spellings:
                table[:, index], books[name] = earlier_stand_ins(table[:, index], data.spellings[name])
    return replace(data, observations=seen, next_observations=reached, actions=taken, spellings=books)
