"""A private guess at what each logged state is worth under the logged behaviour."""

import math

import numpy as np

from pdmbrl.estimates.assessment import Queries
from pdmbrl.estimates.steps import Steps
from pdmbrl.privacy.statistics import Floats
from pdmbrl.privacy.units import Indices
from pdmbrl.world.returns import returns_to_go

Partition = tuple[Indices, int]
"""Each row's cell [rows], and the number of cells."""

CORRECTION_ROUNDS = 3
_MOST_FEATURES = 64
# A correction looks this far ahead: it is the lambda of a lambda-return.
_FORESIGHT = 0.5
_FEW_STEPS = 5.0


def principal_features(encoded: Floats, steps: Steps, queries: Queries) -> Floats:
    """[rows, k]: 1, the time, and then the main directions of `encoded`, centred and of unit spread."""
    if encoded.shape[1] > _MOST_FEATURES:
        mixing = np.random.default_rng(0).normal(size=(encoded.shape[1], _MOST_FEATURES))
        encoded = encoded @ (mixing / math.sqrt(len(mixing))).astype(np.float32)
    ones = np.ones((len(encoded), 1), np.float32)
    inputs = np.hstack([ones, np.clip(encoded, -6, 6)])
    width = inputs.shape[1]
    moments, noise = steps.products(
        inputs, inputs, 0.7 * steps.rows * width, queries.means["estimate_features"]
    )
    count = max(moments[0, 0], 4 * noise, 1e-9)
    moments = (moments + moments.T) / (2 * count)
    centre = moments[0, 1:]
    variances, directions = np.linalg.eigh(moments[1:, 1:] - np.outer(centre, centre))
    floor = 0.01 + math.sqrt(2 * width) * noise / count
    main = np.flatnonzero(variances > floor)[::-1]
    scaling = directions[:, main] / np.sqrt(variances[main] + floor)
    white = (inputs[:, 1:] - centre.astype(np.float32)) @ scaling.astype(np.float32)
    return np.hstack([ones, 2 * steps.times[:, None] - 1, np.clip(white, -5, 5)], dtype=np.float32)


def linear_values(features: Floats, rewards: Floats, reach: float, steps: Steps, queries: Queries) -> Floats:
    """[rows], by regression of the returns of `rewards` [rows], whose usual size is `reach`."""
    returns = returns_to_go(steps.records.data, rewards, 1.0) / reach
    width = features.shape[1]
    # The features are white but for the first two, so their products with those stand for all the others'.
    right = np.column_stack([features[:, :2], 2 * returns]).astype(np.float32)
    size = 1.5 * steps.rows * math.sqrt(width)
    moments, noise = steps.products(features, right, size, queries.means["estimate_features"])
    count = max(moments[0, 0], 4 * noise, 1e-9)
    gram = np.eye(width)
    gram[:2, :2] = (moments[:2, :2] + moments[:2, :2].T) / (2 * count)
    ridge = 1e-3 + 3 * noise / count + np.array([0, 0, *[10 * width * (noise / count) ** 2] * (width - 2)])
    values: Floats = reach * features @ np.linalg.solve(gram + np.diag(ridge), moments[:, 2] / (2 * count))
    return values


def corrected_values(
    values: Floats, rewards: Floats, partitions: list[Partition], steps: Steps, queries: Queries
) -> tuple[Floats, Floats]:
    """`values` [rows], moved until the temporal-difference errors in each cell are zero on average.

    Also gives the share [rows] of that move which noise held back, in the last of the `partitions`.
    """
    tallies, units = queries.tallies["estimate_values"], steps.records.row_units
    bound = 1.2 * math.sqrt(steps.rows)
    # The errors of a longer episode's steps are each a smaller part of its return's spread.
    spread = min(1.0, 1.5 / math.sqrt(steps.length))
    for _ in range(CORRECTION_ROUNDS):
        for cells, size in partitions:
            errors = returns_to_go(steps.records.data, rewards + steps.changes(values), _FORESIGHT)
            items = np.column_stack([np.full(len(cells), 0.5), np.clip(errors / spread, -6, 6)])
            counts, sums = tallies.ask(units, cells, items, size, bound).T
            counts, noise = np.maximum(2 * counts, 1e-9), tallies.deviation(bound)
            weights = counts + _FEW_STEPS + (3 * noise) ** 2 / counts
            means = sums / weights
            values = values + spread * np.clip(means, -3, 3)[cells]
    return values, (1 - counts / weights)[cells]
