"""Frozen plans. Each drives a mechanism and states its event, so the two cannot disagree."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pdmbrl.privacy.events import ADD_OR_REMOVE, Event


@dataclass(frozen=True)
class GaussianPlan:
    """`rounds` noised sums, each over a Poisson sample of the units. All fields are public."""

    name: str
    unit: str
    noise_multiplier: float
    sampling_rate: float = 1.0
    rounds: int = 1
    neighbouring: str = ADD_OR_REMOVE

    def event(self) -> Event:
        return Event(
            self.name,
            "gaussian",
            self.unit,
            self.neighbouring,
            self.noise_multiplier,
            self.sampling_rate,
            self.rounds,
        )

    @classmethod
    def from_event(cls, event: Event) -> "GaussianPlan":
        assert event.noise_multiplier is not None and event.sampling_rate and event.rounds
        return cls(
            event.name,
            event.unit,
            event.noise_multiplier,
            event.sampling_rate,
            event.rounds,
            event.neighbouring,
        )

    def sample(self, population: int, rng: np.random.Generator) -> NDArray[np.int64]:
        """Include each unit independently, in time that follows the sample and not the population.

        Given its binomial size, a Poisson sample is a uniform subset, so that is how it is drawn.
        """
        size = rng.binomial(population, self.sampling_rate)
        return np.sort(rng.choice(population, size, replace=False, shuffle=False))

    def noise(
        self, shape: int | tuple[int, ...], sensitivity: float, rng: np.random.Generator
    ) -> NDArray[np.float64]:
        """Noise for one round of a sum whose L2 sensitivity is `sensitivity`."""
        return rng.normal(0.0, self.noise_multiplier * sensitivity, shape)


@dataclass(frozen=True)
class CountPlan:
    """The number of units, with Laplace noise."""

    unit: str
    epsilon: float
    name: str = "count"

    def event(self) -> Event:
        return Event(self.name, "laplace", self.unit, ADD_OR_REMOVE, epsilon=self.epsilon)

    def release(self, count: int, rng: np.random.Generator) -> float:
        # Rounding drops the low bits through which floating-point Laplace noise can leak.
        return float(max(1, round(count + rng.laplace(0.0, 1 / self.epsilon))))
