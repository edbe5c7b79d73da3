"""The private mean of each episode's return and gains, with its error from sampling, noise and clipping."""

import math
from dataclasses import dataclass

import numpy as np

from pdmbrl.estimates.assessment import Queries
from pdmbrl.privacy.budget import Request
from pdmbrl.privacy.statistics import MOMENT_ROUNDS, SEARCH_ROUNDS, Floats, centres_and_scales
from pdmbrl.privacy.units import Indices

# In spreads. With more units, a wider bound costs as little noise.
_NARROWEST_BOUND, _WIDEST_BOUND = 5.0, 50.0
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


def scale_requests(share: float) -> list[Request]:
    return [
        Request("estimate_search", 0.65 * share, rounds=SEARCH_ROUNDS),
        Request("estimate_moments", 0.35 * share, rounds=MOMENT_ROUNDS),
    ]


def requests() -> list[Request]:
    return [*scale_requests(0.4), Request("estimate_means", 0.42), Request("estimate_spreads", 0.18)]


def scales_of(values: Floats, centres: Floats, spreads: Floats, queries: Queries) -> tuple[Floats, Floats]:
    """The centres and spreads of `values` [units, columns], beginning from public guesses at them."""
    search, moments = queries.means["estimate_search"], queries.means["estimate_moments"]
    found, scales = centres_and_scales((values - centres) / spreads, np.zeros_like(values), search, moments)
    # A column that is the same in most units may be far from it in the rest.
    return centres + spreads * found, spreads * np.where(scales > 1e-3, scales, 0.2)


def private_means(
    scores: Floats, units: Indices, centres: Floats, spreads: Floats, queries: Queries
) -> Means:
    """Means over episodes of `scores` [episodes, columns], whose `units` are [episodes]."""
    episodes = np.bincount(units).astype(np.float64)
    # A score that is not finite counts as the guess.
    scores = np.where(np.isfinite(scores), scores, centres)
    totals = np.stack([np.bincount(units, column) for column in scores.T], 1)
    by_unit = np.column_stack([totals / episodes[:, None], episodes])
    centres, spreads = scales_of(by_unit, np.append(centres, 1.0), np.append(spreads, 1.0), queries)
    means, columns = queries.means["estimate_means"], scores.shape[1]
    norm = math.sqrt(columns + _COUNT_WEIGHT**2)
    # At this width the noise is about as large as the error of sampling.
    width = 1 / max(math.sqrt(means.noised_count) * means.deviation(norm), 1e-9)
    width = min(max(width, _NARROWEST_BOUND), _WIDEST_BOUND)
    usual = max(centres[-1], 1.0)
    most, bounds, centres = usual + width * spreads[-1], width * usual * spreads[:-1], centres[:-1]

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
