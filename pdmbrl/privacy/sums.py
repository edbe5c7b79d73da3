"""Noised means of one vector from each unit: with a fixed bound, or with one that follows the data."""

import math
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from pdmbrl.privacy.plans import GaussianPlan

Vector = NDArray[np.float64]

# Covers rounding in the norms and the sum, so that a bound holds and does not just nearly hold.
_MARGIN = 1 - 1e-4
# Of a round's squared sensitivity, the part that goes to the radius and not to the mean.
_QUANTILE_SHARE = 0.05
_BLOCK_VALUES = 1 << 16


@dataclass(frozen=True)
class Contributions:
    """Row i stands for `factors[i] * directions[i]`, as a linear model's gradient does. Sensitive.

    factors and norms (of the directions): [rows]. directions: [rows, size].
    """

    factors: NDArray[Any]
    directions: NDArray[Any]
    norms: Vector

    @classmethod
    def of(cls, vectors: NDArray[Any]) -> "Contributions":
        """`vectors` [rows, size] as they are, except that a non-finite one counts as zero."""
        norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
        if not (finite := np.isfinite(norms)).all():
            vectors, norms = np.where(finite[:, None], vectors, 0), np.where(finite, norms, 0)
        return cls(np.ones(len(vectors)), vectors, norms)

    def dense(self) -> Vector:
        return np.asarray(self._finite_factors()[:, None] * self.directions)

    def clipped_sum(self, bound: float, weights: Vector | float = 1.0) -> Vector:
        """The sum of the rows, each first clipped to L2 norm `bound` and then multiplied by its weight."""
        limits = _MARGIN * bound / np.maximum(self.norms, 1e-18)
        factors = np.clip(self._finite_factors(), -limits, limits) * weights
        return weighted_sum(factors, self.directions)

    def _finite_factors(self) -> Vector:
        return np.where(np.isfinite(self.factors), self.factors, 0).astype(np.float64)


def weighted_sum(factors: Vector, rows: NDArray[Any]) -> Vector:
    """`factors` [rows] @ `rows` [rows, size], in float64. In float32, rounding would outweigh a row."""
    total, step = np.zeros(rows.shape[1]), max(1, _BLOCK_VALUES // max(1, rows.shape[1]))
    for first in range(0, len(rows), step):
        total += factors[first : first + step] @ rows[first : first + step].astype(np.float64, copy=False)
    return total


class PrivateMean(Protocol):
    """A mechanism that runs once a round. `state` holds arrays made from noised values only."""

    @property
    def plan(self) -> GaussianPlan: ...

    @property
    def state(self) -> dict[str, Vector]: ...

    @property
    def deviation(self) -> float:
        """The deviation of the noise in each coordinate of the next release."""

    def release(self, sample: Contributions, index: int, rng: np.random.Generator) -> Vector:
        """The noised mean of round `index`, from the contributions of that round's Poisson sample."""


@dataclass(frozen=True)
class ClippedMean:
    """DP-SGD's mean. A unit has at most `rows_per_unit` rows; `count` is the released number of units."""

    plan: GaussianPlan
    count: float
    clip: float
    rows_per_unit: int = 1

    @property
    def state(self) -> dict[str, Vector]:
        return {}

    @property
    def deviation(self) -> float:
        return self.plan.noise_multiplier * self.clip / (self.plan.sampling_rate * self.count)

    def statistic(self, sample: Contributions) -> Vector:
        """What is noised, of L2 sensitivity 1. Sensitive."""
        return sample.clipped_sum(self.clip) / (self.clip * self.rows_per_unit)

    def release(self, sample: Contributions, index: int, rng: np.random.Generator) -> Vector:
        noised = add_noise(self.plan, self.statistic(sample), index, rng)
        return noised * self.clip / (self.plan.sampling_rate * self.count)


class CentredMean:
    """Clips around the last noised mean, at a radius that tracks a `quantile` of the distances to it.

    The sum and the quantile's vote form one vector, so that one event covers both on the same sample.
    """

    def __init__(self, plan: GaussianPlan, count: float, size: int, radius: float, quantile: float) -> None:
        self.plan, self.quantile = plan, quantile
        self.state = {"centre": np.zeros(size), "radius": np.array(float(radius))}
        self._expected = plan.sampling_rate * count
        self._limits = (radius * 1e-3, radius * 8)
        self._vote_scale = math.sqrt(_QUANTILE_SHARE) / max(quantile, 1 - quantile)

    @property
    def deviation(self) -> float:
        return self.plan.noise_multiplier * self._sum_scale() / self._expected

    def statistic(self, sample: Contributions) -> Vector:
        """What is noised, [size + 1], of L2 sensitivity 1. Sensitive."""
        radius = float(self.state["radius"])
        offsets = Contributions.of(sample.dense() - self.state["centre"])
        votes = ((offsets.norms <= radius) - self.quantile).sum()
        return np.append(offsets.clipped_sum(radius) / self._sum_scale(), votes * self._vote_scale)

    def release(self, sample: Contributions, index: int, rng: np.random.Generator) -> Vector:
        noised = add_noise(self.plan, self.statistic(sample), index, rng) / self._expected
        mean: Vector = self.state["centre"] + noised[:-1] * self._sum_scale()
        self.state["centre"][:] = denoised(mean, self.deviation)
        # A noisy vote earns a short step, or the radius would wander.
        vote_noise = self.plan.noise_multiplier / (self._vote_scale * self._expected)
        surplus = np.clip(noised[-1] / self._vote_scale / (1 + (4 * vote_noise) ** 2), -0.3, 0.3)
        self.state["radius"][...] = np.clip(self.state["radius"] * np.exp(-surplus), *self._limits)
        return mean

    def _sum_scale(self) -> float:
        return float(self.state["radius"]) / math.sqrt(1 - _QUANTILE_SHARE)


def add_noise(plan: GaussianPlan, statistic: Vector, index: int, rng: np.random.Generator) -> Vector:
    """Round `index` of `plan`, for a `statistic` of L2 sensitivity 1."""
    if not 0 <= index < plan.rounds:
        raise ValueError(f"the plan covers {plan.rounds} rounds, and round {index} is not among them")
    return statistic + plan.noise(statistic.shape, 1.0, rng)


def denoised(mean: Vector, deviation: float) -> Vector:
    """James-Stein shrinkage. A centre that is mostly noise would widen the radius, and so the noise."""
    return mean * max(0.0, 1 - len(mean) * deviation**2 / max(float(mean @ mean), 1e-300))
