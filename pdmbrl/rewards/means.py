"""The gate's mean of the units' gradients: with a fixed bound, or with one that follows the data."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from pdmbrl.privacy.contributions import Floats, Rows
from pdmbrl.privacy.gate import Gate, Question, clipping_scales
from pdmbrl.privacy.mechanisms import GaussianPlan
from pdmbrl.privacy.units import Indices

Sample = Callable[[Indices, np.random.Generator], Rows]
"""From the sorted units that were sampled, to their gradients."""

# Of a round's squared sensitivity, the part that goes to the radius and not to the mean.
_QUANTILE_SHARE = 0.05


@dataclass
class ClippedMean:
    """DP-SGD's mean, by the mechanism `name`, over `population` units of at most `influence` rows each.

    `state` holds arrays made from noised values only.
    """

    gate: Gate[object]
    name: str
    population: int
    clip: float
    influence: float = 1.0
    state: dict[str, Floats] = field(default_factory=dict)

    @property
    def plan(self) -> GaussianPlan:
        return self.gate.plans[self.name]

    @property
    def deviation(self) -> float:
        """Of the noise in each coordinate of the next release."""
        return self.gate.mean_noise(self.name, self.clip) / self.plan.sampling_rate

    def release(self, sample: Sample) -> Floats:
        """The noised mean of the next round."""
        return self._ask(sample, self.clip) / self.influence

    def _ask(self, sample: Sample, bound: float) -> Floats:
        question = Question(lambda *drawn: [sample(*drawn)], bound, self.population, influence=self.influence)
        total: Floats = self.gate.noised_sum(self.name, question)
        return total / (self.plan.sampling_rate * self.gate.count)


class CentredMean(ClippedMean):
    """Clips around the last noised mean, at a radius that tracks a `quantile` of the distances to it.

    The sum and the quantile's vote form one vector, so that one event covers both on the same sample.
    """

    def __init__(
        self, gate: Gate[object], name: str, population: int, size: int, radius: float, quantile: float
    ) -> None:
        state = {"centre": np.zeros(size), "radius": np.array(float(radius))}
        super().__init__(gate, name, population, radius, state=state)
        self.quantile = quantile
        self._vote_scale = math.sqrt(_QUANTILE_SHARE) / max(quantile, 1 - quantile)

    @property
    def deviation(self) -> float:
        return self.gate.mean_noise(self.name, self._sum_scale()) / self.plan.sampling_rate

    def release(self, sample: Sample) -> Floats:
        centre, radius = self.state["centre"], self.state["radius"]

        def offsets_and_votes(sampled: Indices, rng: np.random.Generator) -> Rows:
            offsets = Rows.of(sample(sampled, rng).dense() - centre)
            scales = clipping_scales(offsets, float(radius)).T / self._sum_scale()
            votes = ((offsets.lengths <= radius) - self.quantile) * self._vote_scale
            return Rows.of(np.column_stack([scales * offsets.directions, votes]))

        noised = self._ask(offsets_and_votes, 1.0)
        mean: Floats = centre + noised[:-1] * self._sum_scale()
        centre[:] = denoised(mean, self.deviation)
        # A noisy vote earns a short step, or the radius would drift.
        vote_noise = self.gate.mean_noise(self.name, 1 / self._vote_scale) / self.plan.sampling_rate
        surplus = np.clip(noised[-1] / self._vote_scale / (1 + (4 * vote_noise) ** 2), -0.3, 0.3)
        radius[...] = np.clip(radius * np.exp(-surplus), self.clip * 1e-3, self.clip * 8)
        return mean

    def _sum_scale(self) -> float:
        return float(self.state["radius"]) / math.sqrt(1 - _QUANTILE_SHARE)


def denoised(mean: Floats, deviation: float) -> Floats:
    """James-Stein shrinkage. A centre that is mostly noise would widen the radius, and so the noise."""
    return mean * max(0.0, 1 - len(mean) * deviation**2 / max(float(mean @ mean), 1e-300))
