"""Categories as release e8c2dc2 read them. Its ledgers and unfinished runs know a dataset by those values.

It took every spelling of a number for its float32, and every other value for a hash of its name.
"""

import hashlib
import math
import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pdmbrl.data.trajectories.dataset import Floats, Trajectories
from pdmbrl.tasks.schema import Column, Schema
from pdmbrl.tasks.spelling import LARGEST_EXACT, MISSING_WORDS, folded

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,2})?")


def as_if_undeclared(values: Floats, spellings: Mapping[float, str]) -> Floats:
    """[rows] of a category, as the ledger knows them: by no key of the user's, and by no order of rows."""
    numbers, places = np.unique(values, return_inverse=True)
    texts = [_spelling(spellings.get(number, "")) for number in numbers.tolist()]
    return np.array([math.nan if text in MISSING_WORDS else _stand_in(text) for text in texts], "f")[places]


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
    for text in dict.fromkeys(map(_spelling, spellings.values())):
        value = _stand_in(text)
        while float(value) in book:
            value = np.nextafter(value, np.float32(np.inf))
        stand_ins[text], book[float(value)] = float(value), text
    numbers, places = np.unique(values, return_inverse=True)
    earlier = [stand_ins[_spelling(spellings.get(number, ""))] for number in numbers.tolist()]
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
    numbers = [number for text in texts if (number := _number(_spelling(text))) is not None]
    values = tuple(sorted(numbers)) if len(numbers) == len(texts) else tuple(texts)
    return Column(name=column.name, kind="category", values=values, external=column.external)


def _spelling(text: str) -> str:
    text = folded(text)
    text = {"true": "1", "false": "0"}.get(text, text)
    if (number := _number(text)) is None:
        return text
    return np.format_float_positional(np.float32(number + 0.0), trim="-")


def _number(text: str) -> float | None:
    if len(text) > 40 or not _NUMBER.fullmatch(text):
        return None
    number = float(text.replace(",", "."))
    return number if abs(number) <= LARGEST_EXACT else None


def _stand_in(text: str) -> np.float32:
    if (number := _number(text)) is not None:
        return np.float32(number)
    bits = int.from_bytes(hashlib.sha256(text.encode(errors="replace")).digest()[:4])
    return np.uint32(bits & 0x807FFFFF | (119 + (bits >> 23) % 32) << 23).view(np.float32)
