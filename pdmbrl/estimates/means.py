"""The private mean of each episode's return and gains, with its error from sampling, noise and clipping."""

import math
from dataclasses import dataclass

import numpy as np

from pdmbrl.estimates.assessment import Queries
from pdmbrl.privacy.budget import Request
from pdmbrl.privacy.statistics import Floats
from pdmbrl.privacy.units import Indices

# Distances are counted in octaves around a guess at the spread.
_OCTAVES, _LOWEST_OCTAVE = 44, -14
_CLEAR_OF_NOISE = 3.7
# A bound lies this far past the furthest octave that is clearly filled, since a thin tail does not show.
_MARGINS = (1.7, 3.0)
# Past this share of clipped units, the search has missed the scale.
_MOST_CLIPPED = 0.25
# Beside a mean, the count of episodes takes this much of a unit's norm.
_COUNT_WEIGHT = 0.5


@dataclass(frozen=True)
class Means:
    """Each field is noised, and [columns]. The first column is the logged return, and the others gains."""

    values: Floats
    errors: Floats
    """Standard errors, from sampling and noise together."""
    sum_errors: Floats
    """Those of each column plus the first."""
    clipping: Floats
    """What clipping may have taken off. Infinite where the units are too few to tell."""


@dataclass(frozen=True)
class Scales:
    """Noised, and each [columns]. Few units lie further from the centre than the bound."""

    centres: Floats
    spreads: Floats
    bounds: Floats


def scale_requests(share: float) -> list[Request]:
    return [
        Request("estimate_search", 0.6 * share, rounds=2),
        Request("estimate_moments", 0.4 * share, rounds=2),
    ]


def requests() -> list[Request]:
    return [*scale_requests(0.4), Request("estimate_means", 0.42), Request("estimate_spreads", 0.18)]


def scales_of(values: Floats, centres: Floats, spreads: Floats, queries: Queries) -> Scales:
    """Of `values` [units, columns], beginning from public guesses at their `centres` and `spreads`.

    It goes by the tails, since an outcome that most units share says nothing of how far the others lie.
    """
    moments, columns = queries.means["estimate_moments"], values.shape[1]
    norm = math.sqrt(columns + _COUNT_WEIGHT**2)
    for _ in range(2):
        bounds = spreads * _reach(np.abs(values - centres) / spreads, queries)
        clipped = np.nan_to_num((values - centres) / bounds).clip(-1, 1)
        # Sizes stand out from the noise where squares would not.
        items = np.column_stack([clipped, np.abs(clipped), np.full(len(values), _COUNT_WEIGHT)]) / math.sqrt(
            2
        )
        *sums, count = math.sqrt(2) * moments.ask([items], norm) / _COUNT_WEIGHT
        noise = math.sqrt(2) * moments.deviation(norm)
        shifts, sizes = _COUNT_WEIGHT * np.reshape(sums, (2, columns)) / np.clip(count, 0.5, 2.0)
        centres, spreads = (
            centres + bounds * shifts.clip(-1, 1),
            bounds * np.clip(1.25 * sizes, noise + 0.01, 1.0),
        )
    return Scales(centres, spreads, bounds)


def _reach(distances: Floats, queries: Queries) -> Floats:
    """[columns]: what few of the `distances` [units, columns] exceed, from their histogram by octave."""
    tallies, (units, columns) = queries.tallies["estimate_search"], distances.shape
    with np.errstate(all="ignore"):
        octaves = (
            np.nan_to_num(np.ceil(np.log2(distances)) - _LOWEST_OCTAVE).clip(0, _OCTAVES - 1).astype(np.int64)
        )
    bins, bound = (octaves + _OCTAVES * np.arange(columns)).ravel(), math.sqrt(columns)
    voters = np.repeat(np.arange(units), columns)
    counts = tallies.ask(voters, bins, np.ones((len(bins), 1)), columns * _OCTAVES, bound).reshape(
        columns, -1
    )
    # Where no octave stands out, the fullest three together are the best guess.
    fullest = (counts[:, :-2] + counts[:, 1:-1] + counts[:, 2:]).argmax(1) + 1
    # Of so many empty octaves, noise would fill one now and then. So a far one must stand out more.
    needed = _CLEAR_OF_NOISE + 0.25 * np.maximum(np.arange(_OCTAVES) - fullest[:, None] - 3, 0)
    is_filled = counts > needed * tallies.deviation(bound) + 0.5
    furthest = np.maximum(fullest, (is_filled * np.arange(_OCTAVES)).max(1))
    # The more units there are beside the noise, the less of a tail can hide in it.
    hidden = _CLEAR_OF_NOISE * tallies.deviation(bound) / queries.means["estimate_moments"].noised_count
    reach: Floats = float(np.interp(hidden, (0.003, 0.02), _MARGINS)) * 2.0 ** (furthest + _LOWEST_OCTAVE)
    return reach


def private_means(
    scores: Floats, units: Indices, centres: Floats, spreads: Floats, queries: Queries
) -> Means:
    """Means over episodes of `scores` [episodes, columns], whose `units` are [episodes]."""
    episodes, columns = np.bincount(units).astype(np.float64), scores.shape[1]
    # A score that is not finite counts as the guess.
    scores = np.where(np.isfinite(scores), scores, centres)
    totals = np.stack([np.bincount(units, column) for column in scores.T], 1)
    by_unit = np.column_stack([totals / episodes[:, None], episodes])
    found = scales_of(by_unit, np.append(centres, 1.0), np.append(spreads, 1.0), queries)
    usual = max(found.centres[-1], 1.0)
    most, bounds, centres = usual + found.bounds[-1], usual * found.bounds[:-1], found.centres[:-1]
    means, norm = queries.means["estimate_means"], math.sqrt(columns + _COUNT_WEIGHT**2)

    # An owner with very many episodes counts as one with fewer.
    weights = np.minimum(episodes, most)
    shifts = (totals / episodes[:, None] - centres) * weights[:, None] / bounds
    clipped = shifts.clip(-1, 1)
    *sums, weight = means.ask([np.column_stack([clipped, _COUNT_WEIGHT * weights / most])], norm)
    noise = means.deviation(norm)
    if weight < 4 * noise:
        return Means(centres, bounds, bounds, np.full(columns, math.inf))
    per_episode = bounds / (weight * most / _COUNT_WEIGHT)

    second = queries.means["estimate_spreads"]
    wide = math.sqrt(3 * columns)
    moments = np.hstack(
        [clipped**2, clipped * clipped[:, :1], (np.abs(shifts) > 1) | (episodes > most)[:, None]]
    )
    squares, products, outliers = second.ask([moments], wide).reshape(3, columns)
    slack = second.deviation(wide)
    variances = np.maximum(squares - np.square(sums), 0.0) + slack
    limits = np.sqrt(variances * variances[0])
    covariances = np.clip(products - np.multiply(sums, sums[0]) + slack, -limits, limits)
    errors = per_episode * np.sqrt(variances / means.noised_count + noise**2)
    shared = 2 * per_episode * per_episode[0] * covariances / means.noised_count
    outliers = np.maximum(outliers - 2 * slack, 0.0)
    return Means(
        centres + per_episode * sums,
        errors,
        np.sqrt(np.maximum(errors**2 + errors[0] ** 2 + shared, 0.0)),
        np.where(outliers > _MOST_CLIPPED, math.inf, 2 * outliers * per_episode),
    )
