"""Which of a unit's rows a network learns from. Only an episode's own steps decide. It is sensitive."""

import numpy as np
from numpy.typing import NDArray

from pdmbrl.privacy.units import FavouringUnits, Indices, Units
from pdmbrl.stages.shared.records import Records

_EDGE_STEPS, _EDGE_SHARE = 30, 0.1
_HELD_OUT_EVERY = (5, 20)


def edge_rows(records: Records) -> tuple[Indices, Indices]:
    """The rows that open an episode, and those that lead up to a termination."""
    data = records.data
    lengths = np.minimum(data.lengths, _EDGE_STEPS)
    within = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    endings = np.repeat(data.last_rows, lengths) - within
    terminates = np.repeat(data.terminated[data.last_rows], lengths)
    return np.repeat(data.offsets[:-1], lengths) + within, endings[terminates]


def favouring_edges(records: Records, keep: NDArray[np.bool_] | None) -> Units:
    """First steps begin every episode, and last steps decide a termination. Both are rare."""
    edges = np.zeros(records.data.steps, bool)
    edges[np.concatenate(edge_rows(records))] = True
    if keep is not None:
        edges &= keep
        # Gaps can take all of a unit's edges, and it must not draw from its neighbour's.
        edges |= keep & (np.bincount(records.row_units, edges, records.count) == 0)[records.row_units]
    steps = records.steps(keep)
    return FavouringUnits(steps.offsets, steps.rows, records.steps(edges), _EDGE_SHARE)


def with_more_openings(rows: Indices, records: Records, extra: int) -> Indices:
    """`rows`, then `extra` repeats of those that open an episode.

    Every episode must get going, but long ones log that so seldom that a short run would never learn it.
    """
    openings = rows[np.isin(rows, edge_rows(records)[0])]
    return np.concatenate([rows, np.resize(openings, extra)]) if len(openings) else rows


def held_out_rows(records: Records) -> NDArray[np.bool_]:
    """[rows]: every twentieth of an episode, or more of a short one."""
    data = records.data
    firsts, columns = data.offsets[:-1], (data.observations, data.actions, data.next_observations)
    ends = np.hstack([column[rows] for column in columns for rows in (firsts, data.last_rows)])
    sums = (
        np.nan_to_num(ends, copy=False).astype(np.float32, order="C").view(np.uint32).sum(1, dtype=np.uint64)
    )
    # Multiplying by an odd number near 2^64 over the golden ratio spreads the low bits over the high ones.
    phases = ((sums * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(40)).astype(np.int64)
    places = np.arange(data.steps) + np.repeat(phases - firsts, data.lengths)
    periods = np.clip(data.lengths - ~data.has_next[data.last_rows], *_HELD_OUT_EVERY)
    held: NDArray[np.bool_] = (places % np.repeat(periods, data.lengths) == 0) & data.has_next
    return held
