"""Private centres, scales, quantiles and correlations of data with no known bounds."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from pdmbrl.privacy.plans import GaussianPlan
from pdmbrl.privacy.randomness import Randomness

Floats = NDArray[np.float64]

# Rounds that `centres_and_scales` takes from its two plans.
_SEARCH_ROUNDS = (9, 5, 5)
SEARCH_ROUNDS = sum(_SEARCH_ROUNDS)
MOMENT_ROUNDS = len(_SEARCH_ROUNDS) + 1

_OCTAVES = np.arange(-32, 48, 0.125)
_CONSTANT_BELOW = 2.0**-24


@dataclass
class NoisedMeans:
    """Answers up to `plan.rounds` queries, each the mean over units of a clipped vector."""

    plan: GaussianPlan
    noised_count: float
    randomness: Randomness
    answered: int = 0

    def deviation(self, bound: float) -> float:
        """Of the noise on each coordinate of an answer."""
        return self.plan.noise_multiplier * bound / self.noised_count

    def ask(self, blocks: Iterable[Floats], bound: float) -> Floats:
        """Of `blocks`, as `clipped_sum` takes them. Each unit's part is clipped to L2 norm `bound`."""
        if self.plan.sampling_rate != 1 or self.answered >= self.plan.rounds:
            raise ValueError(f"the plan for {self.plan.name} does not cover this query")
        total = reduce(np.add, (clipped_sum(block, bound) for block in blocks))
        rng = self.randomness.generator(self.plan.name, self.answered)
        self.answered += 1
        noised: Floats = total + self.plan.noise(total.shape, bound, rng)
        return noised / self.noised_count


def clipped_sum(rows: Floats, bound: float) -> Floats:
    """[units, columns] -> [columns], in float64. A unit that is not finite counts as zero.

    Of [units, rows, columns], each unit gives the second moments of its rows, [columns, columns].
    """
    if rows.ndim == 3:
        return _clipped_moments(rows.astype(np.float64, copy=False), bound)
    with np.errstate(all="ignore"):
        norms = np.linalg.norm(rows.astype(np.float64), axis=1)
    finite = np.isfinite(norms)
    total: Floats = (bound / np.maximum(norms[finite], bound)) @ rows[finite]
    return total


def _clipped_moments(rows: Floats, bound: float) -> Floats:
    """No unit's matrix need be formed: that of its rows' inner products has the same norm."""
    _, count, columns = rows.shape
    with np.errstate(all="ignore"):
        turned = rows.transpose(0, 2, 1)
        norms = np.linalg.norm(rows @ turned if count < columns else turned @ rows, axis=(1, 2)) / count
    finite = np.isfinite(norms)
    scales = np.sqrt(bound / np.maximum(norms[finite], bound) / count)
    scaled = (rows[finite] * scales[:, None, None]).reshape(-1, columns)
    total: Floats = scaled.T @ scaled
    return total


def centres_and_scales(
    means: Floats, variances: Floats, search: NoisedMeans, moments: NoisedMeans
) -> tuple[Floats, Floats]:
    """Each column's centre and spread, from every unit's own `means` and `variances` [units, columns].

    Three times over, it searches for the typical distance from the present centre, then moves the centre
    by a mean clipped at that distance. Each pass cuts the error of the centre by a factor, so columns with
    a large offset work too. A column that is constant in most units gets a spread of 0.
    """
    columns = means.shape[1]
    centres, octaves, width = np.zeros(columns), np.zeros(columns), 3.0
    with np.errstate(all="ignore"):
        for rounds in _SEARCH_ROUNDS:
            distances = 0.5 * np.log2(variances + (means - centres) ** 2)
            octaves = _median_octaves(distances, octaves, width, rounds, search)
            scales, width = 2.0**octaves, 1.5
            shift = _clipped_mean((means - centres) / scales, 1.25, moments)
            centres = centres + scales * np.clip(shift, -1.5, 1.5)
        # The median unit understates a column in which a minority of units vary widely.
        squares = _clipped_mean((variances + (means - centres) ** 2) / scales**2, 4.0, moments)
    margin = 2 * moments.deviation(4.0 * math.sqrt(columns))
    scales = scales * np.sqrt(np.maximum(squares - margin, 1.0))
    return centres, np.where(scales > _CONSTANT_BELOW * np.maximum(1.0, 16 * np.abs(centres)), scales, 0.0)


def _clipped_mean(rows: Floats, typical: float, moments: NoisedMeans) -> Floats:
    """A mean of values near `typical`, shrunk to zero as far as noise drowns it."""
    bound = typical * math.sqrt(rows.shape[1])
    # A unit that never shows a column has no say on it.
    return moments.ask([np.where(np.isnan(rows), 0.0, rows)], bound) / (
        1 + (moments.deviation(bound) / typical) ** 2
    )


def _median_octaves(
    values: Floats, guesses: Floats, width: float, rounds: int, search: NoisedMeans
) -> Floats:
    """Column medians of `values` [units, columns], by noisy bisection.

    Every unit votes above or below the median of a belief, which the noised tally then updates. Unlike
    plain bisection this recovers from a wrong turn, and where noise drowns the votes it stays at the
    public `guesses`.
    """
    bound = math.sqrt(values.shape[1])
    # The second term allows for tallies that follow the curve below only roughly.
    variance = search.deviation(bound) ** 2 + 0.25**2
    belief = -0.75 * np.log1p(((_OCTAVES - guesses[:, None]) / width) ** 2)
    for _ in range(rounds):
        votes = np.nan_to_num(np.sign(values - guesses))
        tally = np.clip(search.ask([votes], bound), -1, 1)
        belief -= (tally[:, None] - np.tanh(_OCTAVES - guesses[:, None])) ** 2 / (2 * variance)
        mass = np.cumsum(np.exp(belief - belief.max(1, keepdims=True)), axis=1)
        guesses = _OCTAVES[np.argmax(mass >= mass[:, -1:] / 2, axis=1)]
    return guesses


def quantile(
    values: Floats, units: NDArray[np.int64], level: float, span: tuple[float, float], search: NoisedMeans
) -> float:
    """The `level` quantile of `values` [items] within `span`. Each of `units` [items] has one vote."""
    low, high = span
    items = np.maximum(np.bincount(units), 1)
    for _ in range(search.plan.rounds):
        middle = (low + high) / 2
        votes = np.bincount(units, np.where(values > middle, level, level - 1)) / items
        above = search.ask([votes[:, None]], max(level, 1 - level))[0] > 0
        low, high = (middle, high) if above else (low, middle)
    return (low + high) / 2


def correlation(blocks: Iterable[Floats], columns: int, moments: NoisedMeans) -> tuple[Floats, float]:
    """The mean of the units' second-moment matrices, from their standardised rows [units, rows, columns].

    Also gives the size below which its eigenvalues are noise.
    """
    bound = 1.5 * math.sqrt(columns)
    matrix = moments.ask(blocks, bound)
    return (matrix + matrix.T) / 2, moments.deviation(bound) * math.sqrt(2 * columns)
