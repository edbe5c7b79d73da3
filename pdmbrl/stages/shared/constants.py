"""Finding, privately, the numbers that next to never vary, whose measured spread would be mere noise."""

import math

import numpy as np

from pdmbrl.privacy.gate import Gate
from pdmbrl.privacy.units import Indices
from pdmbrl.stages.shared.records import Records
from pdmbrl.tasks.schema import Schema

_BUCKET_BITS = 8
_BUCKETS, _VARIES, _NO_VALUE = 1 << _BUCKET_BITS, -1, -2
_CANDIDATE_SHARE = 0.7
# Exceptions that the noise could hide must be this few, or the vote decides nothing.
_CLEAR_OF_NOISE, _MOST_HIDDEN_SHARE = 3.0, 0.2


def with_constants(schema: Schema, gate: Gate[Records]) -> Schema:
    """Units vote for the one value that they hold, and then say if they ever hold another than the winner.

    A network can learn from fewer exceptions than this vote can show, so the result only sets a scale.
    """
    records, count = gate.records, gate.count
    places = np.flatnonzero([not (column.is_category or column.period) for column in schema.observations])
    if not (size := len(places)):
        return schema
    held = np.stack([_own_buckets(records, index) for index in places.tolist()], 1)
    units, columns = np.nonzero(held >= 0)
    bins, votes = columns * _BUCKETS + held[units, columns], np.ones((len(units), 1))
    tallies = gate.tally("usual_values", units, bins, votes, size * _BUCKETS, math.sqrt(size)).reshape(
        size, _BUCKETS
    )
    candidates = np.flatnonzero(tallies.max(1) > _CANDIDATE_SHARE * count)
    held, bound = held[:, candidates], math.sqrt(max(1, len(candidates)))
    units, columns = np.nonzero((held != tallies.argmax(1)[candidates]) & (held != _NO_VALUE))
    others = gate.tally(
        "constant_columns", units, columns, np.ones((len(units), 1)), max(1, len(candidates)), bound
    )[:, 0]
    most = 0.5 + _CLEAR_OF_NOISE * gate.tally_noise("constant_columns", bound)
    if most > _MOST_HIDDEN_SHARE * count:
        return schema
    found = set(places[candidates[others[: len(candidates)] < most]].tolist())
    settled = (
        column.as_constant() if index in found else column for index, column in enumerate(schema.observations)
    )
    return schema.changed(observations=tuple(settled))


def _own_buckets(records: Records, index: int) -> Indices:
    """[units]: a hash of the only value that each holds in this column. Sensitive."""
    values = records.data.observations[:, index]
    known = ~np.isnan(values)
    keys = (values[known] + np.float32(0)).view(np.uint32)
    lowest, highest = np.full(records.count, 2**32), np.full(records.count, -1)
    np.minimum.at(lowest, records.row_units[known], keys.astype(np.int64))
    np.maximum.at(highest, records.row_units[known], keys.astype(np.int64))
    hashes = lowest.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - _BUCKET_BITS)
    return np.select([highest < 0, lowest < highest], [_NO_VALUE, _VARIES], hashes.astype(np.int64))
