"""What the numbers in a column of a log stand for."""

from collections.abc import Mapping

import numpy as np

from pdmbrl.data.trajectories.dataset import Floats, Integers, Trajectories
from pdmbrl.tasks.schema import Column
from pdmbrl.tasks.spelling import spelling

Spellings = Mapping[float, str] | None


def spellings_of(data: Trajectories) -> tuple[list[Spellings], list[Spellings]]:
    """For each observation and each action, what its numbers stand for, if not for themselves."""
    observations = [data.spellings.get(name) for name in data.observation_names]
    actions = [data.spellings.get(name) for name in data.action_names]
    return observations or [None] * data.observation_dim, actions or [None] * data.action_dim


def distinct(values: Floats, spellings: Spellings) -> tuple[list[str], Integers]:
    """The spellings of the different `values` [rows], and which of them each row has. NaN is spelt empty."""
    numbers, places = np.unique(values, return_inverse=True)
    known = spellings or {}
    return [spelling(known.get(number, number)) for number in numbers.tolist()], places


def codes(values: Floats, column: Column, spellings: Spellings) -> Floats:
    texts, places = distinct(values, spellings)
    if spellings is None and (exact := by_float32(column)):
        texts = [exact.get(text, text) for text in texts]
    return np.array([column.code_of(text) for text in texts], np.float32)[places]


def by_float32(column: Column) -> dict[str, str]:
    """Each listed large number, by what float32 makes of it. Empty if that does not keep them apart."""
    numbers = [value for value in column.values or () if column.has_names and not isinstance(value, str)]
    exact = {spelling(np.float32(number)): spelling(number) for number in numbers}
    return exact if len(exact) == len(numbers) else {}
