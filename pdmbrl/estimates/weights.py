"""The weight of each logged step: how much more the policy stands for it than the logged behaviour does.

In any state the weights have a mean of 1, and the weighted mean of what follows is what would follow the
policy's action. For a discrete action, that is 1 over its chance where the policy's was taken, and else 0.
No continuous action is ever taken twice, so there the weights are those of a quadratic fit through the logged
actions, read at the policy's.
"""

import math
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from pdmbrl.estimates.features import Decisions, Features
from pdmbrl.estimates.groups import Groups
from pdmbrl.estimates.queries import BEHAVIOUR_ROUNDS, SPREAD_ROUNDS, Queries
from pdmbrl.stages.shared.regression import Covariance, cell_means, usual_sizes
from pdmbrl.stages.shared.steps import Steps, Table
from pdmbrl.tasks.schema import Schema

# A step whose weights have a larger variance lies beyond the logs. That is an action with a chance under 1%,
# or one that lies about 3.7 deviations from the usual.
LARGEST_VARIANCE = 100.0
_ODDS_OCTAVES, _KNOTS, _MOST_CROSSED = (-7, 3), 9, 6
_FURTHEST = 4.5
_VARIANCE_EDGES = np.array([0.5, 1.0, 3.0])


@dataclass(frozen=True)
class Weights:
    """Sensitive, and each [rows, ...]."""

    values: Table
    variances: Table
    tops: Table
    """The weights' variance in that state, and about the largest that one would be."""
    beyond: Table
    """From 0 to 1: how much of the policy's action the logs do not show."""
    logged: Table
    """How the logged action departs from the usual, in about white terms whose mean is 0 in any state."""
    own: Table
    """The same terms, of the policy's action."""
    usual: Table
    """The fitted mean of the logged amounts, and the fitted chances less an even one."""
    of_choices: Table
    """The discrete actions' factor of the `values`."""


def measure_weights(
    decisions: Decisions, features: Features, schema: Schema, propensities: Table | None, queries: Queries
) -> Weights:
    steps, continuous = features.state.steps, len(schema.continuous_actions)
    usual, *chances = _behaviour(decisions, features, schema.group_sizes, queries)
    parts = [_of_amounts(decisions, usual, features, queries)] if continuous else []
    if chances:
        parts.append(_of_choices(decisions, chances, propensities, steps, queries))
    return Weights(
        reduce(np.multiply, (part.values for part in parts)),
        reduce(np.multiply, (1 + part.variances for part in parts)) - 1,
        reduce(np.multiply, (part.tops for part in parts)),
        1 - reduce(np.multiply, (1 - part.beyond for part in parts)),
        np.hstack([part.logged for part in parts]),
        np.hstack([part.own for part in parts]),
        np.hstack([part.usual for part in parts]),
        parts[-1].of_choices,
    )


def normalised(weights: Weights, groups: Groups | None, steps: Steps, queries: Queries) -> Weights:
    """With a mean of about 1 among steps of like variance, and in each group.

    Where the fitted amount is off, the logged one and the policy's both seem to depart the same way, which
    swells the weights. And a fit that serves the many may be well off for a few.
    """
    size, scales = len(_VARIANCE_EDGES) + 1, np.sqrt(weights.variances + 0.25)
    cells, name = np.searchsorted(_VARIANCE_EDGES, weights.variances), "calibration"
    if groups:
        cells, size, name = cells + size * groups.row_places, size * (len(groups.names) + 1), "group_weights"
    surplus = ((weights.values - 1) / scales)[:, None, None]
    means = cell_means(steps, cells[:, None], surplus, size, queries, name)[cells, 0]
    return replace(weights, values=weights.values / np.maximum(1 + scales * means, 0.5))


def _behaviour(decisions: Decisions, features: Features, sizes: list[int], queries: Queries) -> list[Table]:
    """Each [rows, ...]: the mean amounts, and then the chances in each group of discrete actions."""
    logged, inputs = decisions.logged, features.history
    continuous = logged.amounts.shape[1]
    taken = np.hstack([logged.amounts, *map(_one_hot, logged.choices.T, sizes)])
    edges = np.cumsum([continuous, *sizes])[:-1]

    def linked(outputs: Table) -> Table:
        amounts, *groups = np.split(outputs, edges, 1)
        odds = [np.exp(group - group.max(1, keepdims=True)) for group in groups]
        return np.hstack(
            [1.1 * np.tanh(amounts / 1.1), *(each / each.sum(1, keepdims=True) for each in odds)]
        )

    rates = np.concatenate(
        [np.full(continuous, 0.9), *(np.full(size, math.sqrt(3 * size)) for size in sizes)]
    )
    coefficients = inputs.descend(
        lambda outputs: taken - linked(outputs),
        rates,
        0.65,
        BEHAVIOUR_ROUNDS,
        features.bound(),
        queries,
        "behaviour",
    )
    return np.split(linked(inputs.features @ coefficients), edges, 1)


def _one_hot(places: np.ndarray, size: int) -> Table:
    return np.asarray(places[:, None] == np.arange(size), np.float32)


def _of_choices(
    decisions: Decisions, chances: list[Table], propensities: Table | None, steps: Steps, queries: Queries
) -> Weights:
    logged, own, least = decisions.logged.choices, decisions.own.choices, 1 / LARGEST_VARIANCE
    matches = (logged == own).all(1).astype(np.float32)
    taken, wanted = (
        np.hstack(
            [
                (_one_hot(c, p.shape[1]) - p) * math.sqrt(p.shape[1] / 2)
                for c, p in zip(side.T, chances, strict=True)
            ]
        )
        for side in (logged, own)
    )
    chance = reduce(np.multiply, (p[np.arange(len(p)), c] for c, p in zip(own.T, chances, strict=True)))

    def surplus_in(cells: np.ndarray, size: int, name: str = "calibration") -> Table:
        """[rows]: how much more often than its `chance` the policy's action is taken in the row's cell."""
        surplus = 2.5 * (matches - chance)[:, None, None]
        return np.asarray(cell_means(steps, cells[:, None], surplus, size, queries, name)[cells, 0] / 2.5)

    if decisions.cells is not None:
        chance = np.maximum(chance + surplus_in(decisions.cells, decisions.cell_count, "cells"), chance / 4)
    # The fit is then checked among the steps to which it gives like odds.
    lowest, highest = _ODDS_OCTAVES
    chance = np.nan_to_num(chance).clip(0.0, 1.0)
    odds = np.log2((chance + 1e-9) / (1.001 - chance))
    chance = chance + surplus_in(
        np.floor(odds).astype(np.int64).clip(lowest, highest) - lowest, highest - lowest + 1
    ).clip(-chance / 2)
    tops = 1 / chance.clip(least, 1.0)
    values = matches * tops if propensities is None else matches / propensities
    return Weights(
        values,
        tops - 1,
        tops,
        np.maximum(1 - chance / least, 0.0),
        taken,
        wanted,
        np.hstack([2 * p - 2 / p.shape[1] for p in chances]),
        values,
    )


def _of_amounts(decisions: Decisions, usual: Table, features: Features, queries: Queries) -> Weights:
    steps, logged = features.state.steps, decisions.logged.amounts
    centres, deviations, skews = _residual_shape(logged, usual, features, queries)
    count = logged.shape[1]
    first, second = np.triu_indices(count) if count <= _MOST_CROSSED else (np.arange(count),) * 2
    is_square = (first == second).astype(np.float32)

    def terms(amounts: Table, furthest: float) -> Table:
        linear = ((amounts - centres) / deviations).clip(-furthest, furthest)
        products = linear[:, first] * linear[:, second] - is_square * (1 + skews[:, first] * linear[:, first])
        return np.hstack([linear, products * (1 - 0.3 * is_square)], dtype=np.float32)

    taken = terms(logged, _FURTHEST)
    # Squares have heavy tails, which the mean over a unit's rows evens out.
    size = taken.shape[1] * (1 + 2 / math.sqrt(steps.rows))
    covariance = Covariance.measure(steps, taken, size, queries, "calibration")
    taken, own = (covariance.whitened(part, 0.001) for part in (taken, terms(decisions.own.amounts, 1e3)))
    variances = np.square(own).sum(1)
    own *= np.sqrt(LARGEST_VARIANCE / np.maximum(variances, LARGEST_VARIANCE))[:, None]
    beyond = (variances > LARGEST_VARIANCE).astype(np.float32)
    variances = np.minimum(variances, LARGEST_VARIANCE)
    values, tops = 1 + (taken * own).sum(1), 1 + 2 * np.sqrt(variances)
    return Weights(values, variances, tops, beyond, taken, own, usual, np.ones_like(values))


def _residual_shape(
    amounts: Table, usual: Table, features: Features, queries: Queries
) -> tuple[Table, Table, Table]:
    """The mean, the deviation and the skew [rows, continuous] of the logged `amounts` in each state.

    Near a bound the actions pile up, so all three are measured along the range of the `usual` action.
    """
    steps, count = features.state.steps, amounts.shape[1]
    places = (np.nan_to_num(usual).clip(-1, 0.9999) + 1) * (_KNOTS - 1) / 2
    below = places.astype(np.int64) + _KNOTS * np.arange(count)
    shares = (places % 1)[..., None]

    def along_the_range(*values: Table) -> Table:
        means = cell_means(
            steps, below + (shares[..., 0] > 0.5), np.stack(values, 2), _KNOTS * count, queries
        )
        between: Table = means[below] * (1 - shares) + means[below + 1] * shares
        return np.moveaxis(between, 2, 0)

    deviations = usual_sizes(steps, amounts - usual, queries)
    scaled = ((amounts - usual) / deviations).clip(-_FURTHEST, _FURTHEST)
    shifts, sizes = along_the_range(scaled, 1.25 * np.abs(scaled) - 1)
    centres, deviations = usual + deviations * shifts, deviations * np.maximum(1 + sizes, 0.3)

    sizes = np.minimum(1.25 * np.abs(amounts - centres) / deviations, _FURTHEST)
    coefficients = features.state.descend(
        lambda outputs: np.minimum(sizes * np.exp(-outputs.clip(-2, 2)) - 1, 3),
        np.full(count, 0.4),
        0.3,
        SPREAD_ROUNDS,
        features.bound(),
        queries,
        "behaviour",
    )
    deviations = deviations * np.exp((features.state.features @ coefficients).clip(-1.5, 1.5))

    scaled = ((amounts - centres) / deviations).clip(-_FURTHEST, _FURTHEST)
    shifts, squares, cubes = along_the_range(scaled, 0.7 * (scaled**2 - 1), 0.3 * (scaled**3 - 3 * scaled))
    variances = np.maximum(1 + squares / 0.7, 0.2)
    skews = (cubes / 0.3 / variances**1.5).clip(-1.5, 1.5)
    return centres + deviations * shifts, deviations * np.sqrt(variances), skews
