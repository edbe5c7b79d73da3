"""Private centres, scales, quantiles and correlations of data with no known bounds."""

import math
from collections.abc import Iterable

import numpy as np

from pdmbrl.privacy.contributions import Floats as Floats
from pdmbrl.privacy.gate import Gate
from pdmbrl.privacy.units import Indices

# Rounds that `centres_and_scales` takes from its two plans.
_SEARCH_ROUNDS = (9, 5, 5)
SEARCH_ROUNDS = sum(_SEARCH_ROUNDS)
MOMENT_ROUNDS = len(_SEARCH_ROUNDS) + 1

_OCTAVES = np.arange(-32, 48, 0.125)
_CONSTANT_BELOW = 2.0**-24


def centres_and_scales(
    means: Floats, variances: Floats, gate: Gate[object], name: str
) -> tuple[Floats, Floats]:
    """Each column's centre and spread, from every unit's own `means` and `variances` [units, columns].

    Three times over, it searches for the typical distance from the present centre, then moves the centre
    by a mean clipped at that distance. Each pass cuts the error of the centre by a factor, so columns with
    a large offset work too. A column that is constant in most units gets a spread of 0.
    It asks the mechanisms `name`_search and `name`_moments.
    """
    columns, gate = means.shape[1], gate.within(f"{name}_")
    centres, octaves, width = np.zeros(columns), np.zeros(columns), 3.0
    with np.errstate(all="ignore"):
        for rounds in _SEARCH_ROUNDS:
            distances = 0.5 * np.log2(variances + (means - centres) ** 2)
            octaves = _median_octaves(distances, octaves, width, rounds, gate)
            scales, width = 2.0**octaves, 1.5
            shift = _clipped_mean((means - centres) / scales, 1.25, gate)
            centres = centres + scales * np.clip(shift, -1.5, 1.5)
        # The median unit understates a column in which a minority of units vary widely.
        squares = _clipped_mean((variances + (means - centres) ** 2) / scales**2, 4.0, gate)
    margin = 2 * gate.mean_noise("moments", 4.0 * math.sqrt(columns))
    scales = scales * np.sqrt(np.maximum(squares - margin, 1.0))
    return centres, np.where(scales > _CONSTANT_BELOW * np.maximum(1.0, 16 * np.abs(centres)), scales, 0.0)


def _clipped_mean(rows: Floats, typical: float, gate: Gate[object]) -> Floats:
    """A mean of values near `typical`, shrunk to zero as far as noise drowns it."""
    bound = typical * math.sqrt(rows.shape[1])
    # A unit that never shows a column has no say on it.
    return gate.mean("moments", [np.where(np.isnan(rows), 0.0, rows)], bound) / (
        1 + (gate.mean_noise("moments", bound) / typical) ** 2
    )


def _median_octaves(values: Floats, guesses: Floats, width: float, rounds: int, gate: Gate[object]) -> Floats:
    """Column medians of `values` [units, columns], by noisy bisection.

    Every unit votes above or below the median of a belief, which the noised tally then updates. Unlike
    plain bisection this recovers from a wrong turn, and where noise drowns the votes it stays at the
    public `guesses`.
    """
    bound = math.sqrt(values.shape[1])
    # The second term allows for tallies that follow the curve below only roughly.
    variance = gate.mean_noise("search", bound) ** 2 + 0.25**2
    belief = -0.75 * np.log1p(((_OCTAVES - guesses[:, None]) / width) ** 2)
    for _ in range(rounds):
        votes = np.nan_to_num(np.sign(values - guesses))
        tally = np.clip(gate.mean("search", [votes], bound), -1, 1)
        belief -= (tally[:, None] - np.tanh(_OCTAVES - guesses[:, None])) ** 2 / (2 * variance)
        mass = np.cumsum(np.exp(belief - belief.max(1, keepdims=True)), axis=1)
        guesses = _OCTAVES[np.argmax(mass >= mass[:, -1:] / 2, axis=1)]
    return guesses


def quantile(
    values: Floats, units: Indices, level: float, span: tuple[float, float], gate: Gate[object], name: str
) -> float:
    """The `level` quantile of `values` [items] within `span`. Each of `units` [items] has one vote."""
    low, high = span
    items = np.maximum(np.bincount(units), 1)
    for _ in range(gate.plans[name].rounds):
        middle = (low + high) / 2
        votes = np.bincount(units, np.where(values > middle, level, level - 1)) / items
        above = gate.mean(name, [votes[:, None]], max(level, 1 - level))[0] > 0
        low, high = (middle, high) if above else (low, middle)
    return (low + high) / 2


def correlation(
    blocks: Iterable[Floats], columns: int, gate: Gate[object], name: str
) -> tuple[Floats, float]:
    """The mean of the units' second-moment matrices, from their standardised rows [units, rows, columns].

    Also gives the size below which its eigenvalues are noise.
    """
    bound = 1.5 * math.sqrt(columns)
    matrix = gate.mean(name, blocks, bound)
    return (matrix + matrix.T) / 2, gate.mean_noise(name, bound) * math.sqrt(2 * columns)
