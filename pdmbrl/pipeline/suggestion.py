"""The `train` command that suits a dataset. It is read off exact values, so it is for the data's holder."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping

import numpy as np

from pdmbrl.config.inspect import InspectConfig
from pdmbrl.data.trajectories.dataset import Trajectories
from pdmbrl.tasks.schema import Schema
from pdmbrl.tasks.task import Task
from pdmbrl.world.spellings import distinct, spellings_of

_MOST_SUGGESTED_VALUES = 32
_PLAIN_VALUE = re.compile(r"[\w.+-]+")


def discrete_looking_actions(
    config: InspectConfig, data: Trajectories, task: Task | None
) -> dict[str, list[str]]:
    """The actions that hold names or a few whole numbers, and that no key or environment describes."""
    if task is not None or config.action_values:
        return {}
    names, found = (
        [column.name for column in Schema.of_numbers(1, data.action_names or data.action_dim).actions],
        {},
    )
    for name, values, book in zip(names, data.actions.T, spellings_of(data)[1], strict=True):
        if book is not None or not (values % 1).any():
            texts = distinct(values, book)[0]
            if book is not None or 1 < len(texts) <= _MOST_SUGGESTED_VALUES:
                found[name] = texts
    return found


def train_command(config: InspectConfig, data: Trajectories, schema: Schema, task: Task | None) -> str:
    words = ["pdmbrl", "train", *_given(config)]
    bounded = task is not None or (data.action_bounds is not None and np.isfinite(data.action_bounds).all())
    if schema.continuous_actions and not bounded:
        logged = data.actions[:, schema.continuous_actions]
        # To one digit, outwards, so that they say little of any one record.
        for key, bounds, rounded in (("low", logged.min(0), np.floor), ("high", logged.max(0), np.ceil)):
            unit = 10.0 ** np.floor(np.log10(np.maximum(np.abs(logged).max(0), 1e-9)))
            words.append(
                f"action_{key}={_spelt([f'{value:g}' for value in rounded(bounds / unit) * unit + 0.0])}"
            )
    return shlex.join([*words, f"privacy.epsilon={config.privacy.epsilon:g}"])


def _given(config: InspectConfig) -> Iterator[str]:
    for key in ("dataset", "env", "encoding", "date_format", "history", "reward_formula"):
        if (value := getattr(config, key)) is not None:
            yield f"{key}={value}"
    for group in ("columns", "action_values", "categories", "periods"):
        entries: Mapping[str, object] = getattr(config, group) or {}
        for name, value in entries.items():
            text = _spelt(value, always_list=group != "columns") if isinstance(value, list) else value
            yield f"{group}.{name}={text}"


def _spelt(values: list[str], always_list: bool = False) -> str:
    items = [
        value if _PLAIN_VALUE.fullmatch(value) else json.dumps(value, ensure_ascii=False) for value in values
    ]
    return values[0] if len(values) == 1 and not always_list else f"[{','.join(items)}]"
