"""Categories as release e8c2dc2 read them. Its ledgers and unfinished runs know a dataset by those values.

It took every spelling of a number for its float32, and every other value for a hash of its name.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pdmbrl.data.trajectories.dataset import Floats, Trajectories
from pdmbrl.data.trajectories.stand_ins import number_in, plain_spelling, stand_in
from pdmbrl.tasks.schema import Column, Schema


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
                table[:, index], books[name] = _earlier_stand_ins(table[:, index], data.spellings[name])
    return replace(data, observations=seen, next_observations=reached, actions=taken, spellings=books)


def _earlier_stand_ins(values: Floats, spellings: Mapping[float, str]) -> tuple[Floats, dict[float, str]]:
    """[rows] of a category and their spellings, given those that are read today."""
    stand_ins, book = {"": math.nan}, {}
    for text in dict.fromkeys(map(plain_spelling, spellings.values())):
        value = stand_in(text)
        while float(value) in book:
            value = np.nextafter(value, np.float32(np.inf))
        stand_ins[text], book[float(value)] = float(value), text
    numbers, places = np.unique(values, return_inverse=True)
    earlier = [stand_ins[plain_spelling(spellings.get(number, ""))] for number in numbers.tolist()]
    return np.array(earlier, np.float32)[places], book


def earlier_schema(schema: Schema) -> Schema:
    observations, actions = (
        tuple(map(_earlier_column, part)) for part in (schema.observations, schema.actions)
    )
    return schema.changed(observations=observations, actions=actions)


def _earlier_column(column: Column) -> Column:
    if not column.values:
        return column
    texts = list(map(str, column.values))
    numbers = [number for text in texts if (number := number_in(plain_spelling(text))) is not None]
    values = tuple(sorted(numbers)) if len(numbers) == len(texts) else tuple(texts)
    return Column(name=column.name, kind="category", values=values, external=column.external)
