"""Private votes on what a schema leaves open: binary columns, clocks, and categories' values."""

import math

import numpy as np

from pdmbrl.common.text import one_line
from pdmbrl.config.limits import MAX_VALUES
from pdmbrl.privacy.gate import Gate
from pdmbrl.privacy.statistics import Floats
from pdmbrl.stages.shared.category_values import distinct, spellings_of
from pdmbrl.stages.shared.records import Records
from pdmbrl.tasks.schema import Column, Schema
from pdmbrl.tasks.spelling import MISSING_VALUES, unpadded

VALUES_PER_UNIT = 12
_STEPS = np.array([1 / 60, 1 / 12, 1 / 6, 1 / 4, 1 / 2, 1, 2, 3, 4, 5, 6, 10, 12, 15, 30, 60])
_PERIODS = np.array([7, 12, 24, 48, 52, 60, 96, 168, 360, 365, 1440.0])
_OPTIONS = 2 + len(_STEPS) + len(_PERIODS)
# The share of a unit's own steps that must agree, and of the units.
_OWN_AGREEMENT, _BINARY_SHARE, _CLOCK_SHARE, _WRAPPING_SHARE = 0.9, 0.9, 0.6, 0.25
_CLEAR_OF_NOISE = 5
# Of the units that wrap at the period. A count that an action resets, on a schedule, falls elsewhere too.
_FALLING_ELSEWHERE = 0.1


def with_kinds(schema: Schema, gate: Gate[Records], finds_new: bool) -> Schema:
    """Each unit votes on each number: whether it is 0 or 1, by what step it advances, and where it wraps.

    Unless it `finds_new` kinds, only a column that has a period can become a clock.
    """
    records, count = gate.records, gate.count
    columns = list(schema.observations)
    places = [
        i for i, column in enumerate(columns) if not column.is_category and (finds_new or column.period)
    ]
    if not places:
        return schema
    bound = math.sqrt(2 * len(places))
    cast = [np.nonzero(_ballots(records, index, columns[index].period)) for index in places]
    units = np.concatenate([voters for voters, _ in cast])
    bins = np.concatenate([number * _OPTIONS + options for number, (_, options) in enumerate(cast)])
    tallies = (
        gate.tally("column_kinds", units, bins, np.ones((len(bins), 1)), len(places) * _OPTIONS, bound)
        / count
    )
    least = _CLEAR_OF_NOISE * gate.tally_noise("column_kinds", bound) / count
    for index, tally in zip(places, tallies.reshape(len(places), -1), strict=True):
        column, (binary, steps, periods, elsewhere) = (
            columns[index],
            np.split(tally, [1, 1 + len(_STEPS), -1]),
        )
        wraps = periods.max() > max(least, _WRAPPING_SHARE, (elsewhere[0] - least / 2) / _FALLING_ELSEWHERE)
        period = column.period or (float(_PERIODS[periods.argmax()]) if wraps else None)
        if period and steps.max() > max(least, _CLOCK_SHARE):
            step = float(_STEPS[steps.argmax()])
            columns[index] = Column(name=column.name, period=period, step=step, external=column.external)
        elif not column.period and binary[0] > max(least, _BINARY_SHARE):
            columns[index] = column.with_values((0, 1))
    return schema.changed(observations=tuple(columns))


def _ballots(records: Records, index: int, period: float | None) -> Floats:
    """[units, 1 + steps + periods + 1], of 0 and 1. The last is for falling by no period. Sensitive."""
    data, units, count = records.data, records.row_units, records.count
    values = data.observations[:, index]
    ballots = np.zeros((count, _OPTIONS))
    ballots[:, 0] = np.bincount(units, (values != 0) & (values != 1) & ~np.isnan(values), count) == 0
    with np.errstate(all="ignore"):
        moves = data.next_observations[:, index].astype(np.float64) - values
        known = data.has_next & np.isfinite(moves)
        moves, units = moves[known] % period if period else moves[known], units[known]
    rises, falls = moves >= 0, moves < 0
    steps = _agreed(moves[rises], units[rises], _STEPS, count)
    ballots[:, 1 : 1 + len(_STEPS)] = steps
    ballots[:, 1 + len(_STEPS) : -1] = wraps = _agreed(
        (steps @ _STEPS)[units[falls]] - moves[falls], units[falls], _PERIODS, count
    )
    ballots[:, -1] = (np.bincount(units[falls], minlength=count) > 0) & ~wraps.any(1)
    ballots[:, 1 + len(_STEPS) :] *= steps.any(1, keepdims=True)
    ballots[:, 0] *= ~steps.any(1)
    return ballots


def _agreed(values: Floats, units: np.ndarray, candidates: Floats, count: int) -> np.ndarray:
    """[units, candidates]: the candidate, if any, that nearly all of a unit's `values` equal."""
    nearest = np.searchsorted((candidates[1:] + candidates[:-1]) / 2, values).clip(max=len(candidates) - 1)
    matches = np.abs(values - candidates[nearest]) <= 0.01 * np.minimum(candidates[nearest], 1.0)
    found = np.bincount(units * len(candidates) + nearest, matches, count * len(candidates))
    agreed: np.ndarray = (
        found.reshape(count, -1) > _OWN_AGREEMENT * np.bincount(units, minlength=count)[:, None]
    )
    return agreed


def with_values(schema: Schema, gate: Gate[Records], log_failure: float) -> Schema:
    """Each category that has no values yet gets those that enough units hold. Any other counts as "other"."""
    records = gate.records
    data, books = records.data, spellings_of(records.data)[0]
    places = [index for index, column in schema.categories.items() if column.values is None]
    names: list[tuple[int, str]] = []
    mentions, owners = [], []
    for index in places:
        texts, which = distinct(data.observations[:, index], books[index])
        given = np.array([text not in MISSING_VALUES for text in texts])[which]
        mentions.append(len(names) + which[given])
        owners.append(records.row_units[given])
        names += [(index, text) for text in texts]
    most = VALUES_PER_UNIT * len(schema.categories)
    passed = gate.names(
        "category_values", names, np.concatenate(mentions), np.concatenate(owners), most, log_failure
    )
    columns = list(schema.observations)
    for index in places:
        shown = [text for place, text in passed if place == index and one_line(text) == text]
        columns[index] = columns[index].with_values(unpadded(sorted(shown[:MAX_VALUES])))
    return schema.changed(observations=tuple(columns))
