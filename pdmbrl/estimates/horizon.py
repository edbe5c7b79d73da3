"""The steps that a figure covers, and the weights that make up for episodes which were cut off.

An episode that stops without a termination is cut off. If that befalls episodes by chance, then dividing each
step's reward by the chance of not being cut off before it gives the return of whole episodes, under any
policy.
"""

import math
from dataclasses import dataclass

import numpy as np

from pdmbrl.estimates.queries import Queries
from pdmbrl.privacy.statistics import Floats
from pdmbrl.stages.shared.records import Records

BINS = 32
# A figure covers the steps that at least this share of the episodes is not cut off before.
_LEAST_UNCUT = 0.12
_LEAST_SHARE = 0.02


@dataclass(frozen=True)
class Horizon:
    """All of it is noised."""

    longest: int
    """Few episodes have more steps."""
    limit: int | None
    """The steps that a figure covers, or None where episodes end by themselves."""
    cut_short: float
    """The share of the episodes that are cut off before that."""
    shows_ends: bool
    """Whether any episodes terminate. If none does, a short one may have ended unmarked."""
    uncut: Floats
    """[steps]: the chance of not being cut off before each."""
    error: float = 0.0
    """The relative error that the noise in `uncut` gives a return."""

    def weights(self, times: np.ndarray) -> Floats:
        """For steps at `times` [rows], from 0."""
        weights: Floats = 1 / self.uncut[np.minimum(times, len(self.uncut) - 1)]
        return weights * (times < self.limit) if self.cut_short else weights


def measure_horizon(records: Records, reach: float, queries: Queries) -> Horizon:
    """`reach` is a noised bound on the episodes' lengths."""
    data, units = records.data, records.episode_units
    width = math.ceil(reach / BINS)
    bins = math.ceil(reach / width)
    places = 2 * np.minimum((data.lengths - 1) // width, bins - 1) + data.terminated[data.last_rows]
    votes = (1 / np.bincount(units))[units, None]
    table = queries.tally("lengths", units, places, votes, 2 * bins, 1.0).reshape(bins, 2)
    noise, (cut, ended) = queries.tally_noise("lengths", 1.0), table.T
    total = max(table.sum(), 1.0)

    def stands_out(amount: Floats | float, entries: np.ndarray | int) -> np.ndarray:
        return np.asarray(amount > 3 * noise * np.sqrt(entries) + _LEAST_SHARE * total)

    running = table.sum(1)[::-1].cumsum()[::-1]
    last = int((stands_out(running, 2.0 * np.arange(bins, 0, -1)) * np.arange(bins)).max())
    longest, shows_ends = (last + 1) * width, bool(ended.sum() > 3 * noise * math.sqrt(bins) + 0.5)
    # With wide bins, a common time limit may lie across an edge.
    early = max(last - (width > 1), 0)
    if not stands_out(cut[:early].sum(), early):
        limit = longest if stands_out(cut[early:].sum(), bins - early) else None
        return Horizon(longest, limit, 0.0, shows_ends, np.ones(1))

    uncut = _uncut(table, early, width, longest)
    limit = int((uncut >= _LEAST_UNCUT).sum())
    alive = np.repeat(running / total, width)[:limit]
    # How much the noise matters is seen by adding as much again, which reads no record.
    others = table + noise * np.random.default_rng(0).normal(size=(100, bins, 2))
    lengths = [(alive / _uncut(other, early, width, longest)[:limit]).sum() for other in others]
    share = float(min(cut[: min(early, math.ceil(limit / width))].sum() / total, 1.0))
    return Horizon(
        longest, limit, max(share, _LEAST_SHARE), shows_ends, uncut, float(np.std(np.log(lengths)))
    )


def _uncut(table: Floats, early: int, width: int, steps: int) -> Floats:
    """[steps], by Kaplan and Meier's estimate from `table` [bins, 2] of cut and of terminated episodes."""
    cut, ended = table.T
    running = table.sum(1)[::-1].cumsum()[::-1]
    hazards = (cut / np.maximum(running - ended, 1.0))[:early].clip(-0.5, 0.95)
    kept = np.append(1.0, np.cumprod(1 - hazards)).clip(_LEAST_UNCUT / 2, 1.0)
    return np.asarray(np.interp(np.arange(steps), width * np.arange(early + 1), kept))
