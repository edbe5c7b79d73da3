"""Pairs of files that differ in one unit, which is as loud as a unit can be."""

import csv
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pdmbrl.common.console import console
from pdmbrl.config.train import TrainConfig
from pdmbrl.data.trajectories.dataset import Floats
from pdmbrl.pipeline.inputs import Dataset, load_dataset
from pdmbrl.stages.shared.category_values import Spellings, distinct, spellings_of
from pdmbrl.stages.shared.records import Records

_UNITS, _STEPS, _LOUD_STEPS, _COPIES, _LOUDNESS = 4, 12, 40, 8, 1000.0
# A short episode's rows are repeated, so a mask says that they are no padding.
_ROLES = ("episode", "user", "reward", "outcome", "terminated", "valid")
# No real column has such a name.
_OWN = "canary {}"


def neighbours(dataset: Dataset, folder: Path) -> Iterator[tuple[Records, Records]]:
    """A few of the dataset's episodes, without and with a canary, each written to a file and read again.

    The canary is an owner of many episodes and, for data that names no owners, also a single episode.
    """
    for has_owners in (True, False)[: 1 + (dataset.records.data.owners is None)]:
        usual = [(number, number, False) for number in range(_UNITS)]
        copies = [(_UNITS, 0, False)] * _COPIES * has_owners
        pair = usual, [*usual, *copies, (_UNITS, 1, True)]
        without, loud = (_read(dataset, episodes, has_owners, folder / "canaries.csv") for episodes in pair)
        yield without, loud


def _read(dataset: Dataset, episodes: list[tuple[int, int, bool]], has_owners: bool, path: Path) -> Records:
    """Each of the `episodes` is an owner, the dataset's episode that it copies, and whether it is loud."""
    data, schema = dataset.records.data, dataset.spaces.schema
    has_role = (
        True,
        has_owners,
        data.rewards is not None and data.step_rewards,
        bool(data.outcome),
        True,
        True,
    )
    roles = [role for role, is_there in zip(_ROLES, has_role, strict=True) if is_there]
    seen, taken = ([column.name for column in columns] for columns in (schema.observations, schema.actions))
    measures = {name: _OWN.format(f"measure {place}") for place, name in enumerate(data.measures)}
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow([*seen, *taken, *map(_OWN.format, roles), *measures.values()])
        for number, (owner, source, is_loud) in enumerate(episodes):
            writer.writerows(_rows(dataset, number, owner, source % data.episodes, is_loud, roles))
    columns: dict[str, Any] = {"obs": seen, "action": taken, **{role: _OWN.format(role) for role in roles}}
    columns |= {"categorical": named} if (named := [name for name in seen if name in data.spellings]) else {}
    listed = {c.name: [str(value) for value in c.values or ()] for c in schema.actions if c.is_category}
    bounds: dict[str, Any] = {"action_low": -1e30, "action_high": 1e30} if schema.continuous_actions else {}
    reading = TrainConfig(
        dataset=str(path),
        env="none",
        columns=columns,
        action_values=listed or None,
        limits=dict.fromkeys(measures.values(), "logged"),
        **bounds,
    )
    with console.capture():  # A canary draws warnings, which are not the holder's concern.
        read = load_dataset(reading).records.data
    return Records(replace(read, measures={name: read.measures[own] for name, own in measures.items()}))


def _rows(
    dataset: Dataset, number: int, owner: int, source: int, is_loud: bool, roles: list[str]
) -> Iterator[list[Any]]:
    data, steps = dataset.records.data, _LOUD_STEPS if is_loud else _STEPS
    rows = data.offsets[source] + np.arange(steps) % data.lengths[source]
    signs = _LOUDNESS * (-1.0) ** np.arange(steps) if is_loud else np.ones(steps)
    seen, taken = spellings_of(data)
    cells = [_cells(data.observations[rows, index], book, signs) for index, book in enumerate(seen)]
    cells += [_cells(data.actions[rows, index], book, np.ones(steps)) for index, book in enumerate(taken)]
    if is_loud:
        cells[0][steps // 2] = ""
    rewards = np.zeros(steps) if data.rewards is None else _LOUDNESS * is_loud + data.rewards[rows]
    ends = bool(data.outcome) or (bool(data.terminated.any()) and (is_loud or source % 2 == 0))
    for step, row in enumerate(zip(*cells, strict=True)):
        is_last = step == steps - 1
        own = (number, owner, rewards[step], rewards[step] if is_last else "", int(ends and is_last), 1)
        yield [
            *row,
            *(value for role, value in zip(_ROLES, own, strict=True) if role in roles),
            *(values[rows[step]] + _LOUDNESS * is_loud for values in data.measures.values()),
        ]


def _cells(values: Floats, spellings: Spellings, signs: np.ndarray) -> list[Any]:
    if spellings is None:
        return list((np.nan_to_num(values) + (signs != 1)) * signs)
    texts, places = distinct(values, spellings)
    return [
        "only the canary" if sign < 0 else texts[place] or "blank"
        for place, sign in zip(places, signs, strict=True)
    ]
