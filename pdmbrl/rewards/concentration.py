"""AUP's mean: test how concentrated the units are, remove outliers, and scale the noise to the radius.

docs/rewards.md proves both sensitivities. Neither proof needs the data to be concentrated.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pdmbrl.privacy.contributions import Floats, Rows
from pdmbrl.privacy.events import Event
from pdmbrl.privacy.gate import Gate, poisson_sample
from pdmbrl.privacy.units import Indices
from pdmbrl.rewards.means import ClippedMean, Sample, denoised

SCORE_SENSITIVITY = 2.0
# A unit brings a weight of at most 1, and moves the weights of all others by at most 4 in total.
WEIGHT_SENSITIVITY = 5.0

# Each test descends through these multiples of the widest radius.
_LADDER = 2 ** (-np.arange(1, 41) / 4)
_CHUNK_PAIRS = 1_000_000


def _tested_rounds(rounds: int) -> list[int]:
    return sorted({0, rounds // 4})


def concentration_event(epsilon: float, rounds: int) -> Event:
    """Of all the tests in a descent of so many `rounds`."""
    details = {"runs": len(_tested_rounds(rounds)), "sensitivity": SCORE_SENSITIVITY}
    return Event("concentration", "above_threshold", "user", epsilon=epsilon, details=details)


def concentration_scores(vectors: Floats, radii: Floats) -> Floats:
    """For each radius, (ordered pairs of `vectors` [n, size] within it) / n - 4n/5. Sensitive."""
    close = np.zeros(len(radii))
    for _, squares in _squared_distances(vectors, np.arange(len(vectors))):
        close += np.searchsorted(np.sort(squares, axis=None), radii**2, side="right")
    return close / max(len(vectors), 1) - 0.8 * len(vectors)


def inlier_weights(vectors: Floats, radius: float) -> Floats:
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


def _squared_distances(vectors: Floats, rows: Indices) -> Iterator[tuple[Indices, Floats]]:
    squares = np.einsum("ij,ij->i", vectors, vectors)
    size = max(1, _CHUNK_PAIRS // max(len(vectors), 1))
    for start in range(0, len(rows), size):
        chunk = rows[start : start + size]
        distances = squares[chunk, None] + squares - 2 * vectors[chunk] @ vectors.T
        distances[np.arange(len(chunk)), chunk] = 0
        yield chunk, distances


class ConcentratedMean(ClippedMean):
    """The radius is the narrowest that passed the last test, or `widest` where none did."""

    def __init__(
        self,
        gate: Gate[object],
        name: str,
        population: int,
        size: int,
        widest: float,
        test: Event,
    ) -> None:
        state = {"centre": np.zeros(size), "radius": np.array(float(widest))}
        super().__init__(gate, name, population, widest, WEIGHT_SENSITIVITY, state)
        self.test = test

    @property
    def deviation(self) -> float:
        sensitivity = self.influence * float(self.state["radius"]) / 2
        return self.gate.mean_noise(self.name, sensitivity) / self.plan.sampling_rate

    def release(self, sample: Sample) -> Floats:
        tested = _tested_rounds(self.plan.rounds)
        if (index := self.gate.answered.get(self.plan.name, 0)) in tested:
            self.gate.resume({self.test.name: tested.index(index)})
            self.state["radius"][...] = self._tested_radius(sample, index)
        centre, radius = self.state["centre"], float(self.state["radius"])

        def inliers(sampled: Indices, rng: np.random.Generator) -> Rows:
            offsets = Rows.of(sample(sampled, rng).dense() - centre)
            return replace(offsets, weights=inlier_weights(offsets.directions, radius))

        mean: Floats = centre + self._ask(inliers, radius / 2)
        centre[:] = denoised(mean, self.deviation)
        return mean

    def _tested_radius(self, sample: Sample, index: int) -> float:
        """On a sample of its own: the accounting of a round needs that round's sample to stay secret."""
        rng = self.gate.randomness.generator(f"{self.test.name}_rows", index)
        vectors = sample(poisson_sample(self.population, self.plan.sampling_rate, rng), rng).dense()
        radii = self.clip * np.append(1.0, _LADDER)
        return float(radii[self.gate.above_threshold(self.test, concentration_scores(vectors, radii[1:]))])
