"""AUP's mean: test how concentrated the units are, remove outliers, and scale the noise to the radius.

docs/rewards.md proves both sensitivities. Neither proof needs the data to be concentrated.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pdmbrl.privacy.events import ADD_OR_REMOVE, Event
from pdmbrl.privacy.plans import GaussianPlan
from pdmbrl.privacy.sums import Contributions, Vector, add_noise, denoised

SCORE_SENSITIVITY = 2.0
# A unit brings a weight of at most 1, and moves the weights of all others by at most 4 in total.
WEIGHT_SENSITIVITY = 5.0

# Each test descends through these multiples of the widest radius.
_LADDER = 2 ** (-np.arange(1, 41) / 4)
_CHUNK_PAIRS = 1_000_000


@dataclass(frozen=True)
class AboveThresholdPlan:
    """One run of AboveThreshold in each of `rounds`, which together cost `epsilon`."""

    name: str
    unit: str
    epsilon: float
    rounds: tuple[int, ...]

    def event(self) -> Event:
        details = {"runs": len(self.rounds), "sensitivity": SCORE_SENSITIVITY}
        return Event(
            self.name, "above_threshold", self.unit, ADD_OR_REMOVE, epsilon=self.epsilon, details=details
        )

    def passes(self, scores: Iterable[float], rng: np.random.Generator) -> int:
        """How many `scores` come before the first that, with noise, falls below zero."""
        scale = SCORE_SENSITIVITY * len(self.rounds) / self.epsilon
        threshold = rng.laplace(0.0, 2 * scale)
        passed = 0
        for score in scores:
            if score + rng.laplace(0.0, 4 * scale) < threshold:
                break
            passed += 1
        return passed


def concentration_scores(vectors: Vector, radii: Vector) -> Vector:
    """For each radius, (ordered pairs of `vectors` [n, size] within it) / n - 4n/5. Sensitive."""
    close = np.zeros(len(radii))
    for _, squares in _squared_distances(vectors, np.arange(len(vectors))):
        close += np.searchsorted(np.sort(squares, axis=None), radii**2, side="right")
    return close / max(len(vectors), 1) - 0.8 * len(vectors)


def inlier_weights(vectors: Vector, radius: float) -> Vector:
    """[n]: 0 with under half of all `vectors` within 2 `radius`, 1 from two thirds on, linear between."""
    weights = np.ones(len(vectors))
    if not len(vectors):
        return weights
    # By the triangle inequality these rows have two thirds close by, which spares most distances.
    reach = np.linalg.norm(vectors - np.median(vectors[:64], axis=0), axis=1)
    certain = reach + np.quantile(reach, 2 / 3, method="higher") <= 2 * radius
    for rows, squares in _squared_distances(vectors, np.flatnonzero(~certain)):
        weights[rows] = np.clip(6 * (squares <= 4 * radius**2).mean(1) - 3, 0, 1)
    return weights


def _squared_distances(
    vectors: Vector, rows: NDArray[np.int64]
) -> Iterator[tuple[NDArray[np.int64], Vector]]:
    squares = np.einsum("ij,ij->i", vectors, vectors)
    size = max(1, _CHUNK_PAIRS // max(len(vectors), 1))
    for start in range(0, len(rows), size):
        chunk = rows[start : start + size]
        distances = squares[chunk, None] + squares - 2 * vectors[chunk] @ vectors.T
        distances[np.arange(len(chunk)), chunk] = 0
        yield chunk, distances


class ConcentratedMean:
    """The radius is the narrowest that passed the last test, or `widest` where none did."""

    def __init__(
        self, plan: GaussianPlan, test: AboveThresholdPlan, count: float, size: int, widest: float
    ) -> None:
        self.plan, self.test = plan, test
        self.state = {"centre": np.zeros(size), "radius": np.array(float(widest))}
        self._expected = plan.sampling_rate * count
        self._radii = widest * np.append(1.0, _LADDER)

    @property
    def deviation(self) -> float:
        return self.plan.noise_multiplier * self._sensitivity() / self._expected

    def statistic(self, sample: Contributions) -> Vector:
        """What is noised, of L2 sensitivity 1. Sensitive."""
        radius = float(self.state["radius"])
        offsets = Contributions.of(sample.dense() - self.state["centre"])
        return (
            offsets.clipped_sum(radius / 2, inlier_weights(offsets.directions, radius)) / self._sensitivity()
        )

    def release(self, sample: Contributions, index: int, rng: np.random.Generator) -> Vector:
        if index in self.test.rounds:
            scores = concentration_scores(sample.dense(), self._radii[1:])
            self.state["radius"][...] = self._radii[self.test.passes(scores, rng)]
        noised = add_noise(self.plan, self.statistic(sample), index, rng)
        mean: Vector = self.state["centre"] + noised * self._sensitivity() / self._expected
        self.state["centre"][:] = denoised(mean, self.deviation)
        return mean

    def _sensitivity(self) -> float:
        return WEIGHT_SENSITIVITY * float(self.state["radius"]) / 2
