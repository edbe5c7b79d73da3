"""Randomised response, for labels of 0, 1 or a tie."""

from dataclasses import dataclass

import numpy as np

from pdmbrl.privacy.events import REPLACE, Event
from pdmbrl.privacy.sums import Vector
from pdmbrl.privacy.units import Indices


@dataclass(frozen=True)
class ResponsePlan:
    """Protects the labels of one unit, all of which may change. How many it has is not protected."""

    unit: str
    epsilon: float
    name: str = "labels"

    def event(self) -> Event:
        return Event(self.name, "randomized_response", self.unit, REPLACE, epsilon=self.epsilon)

    def fidelity(self, owners: Indices) -> Vector:
        """2p - 1 for each label, where p is the chance of keeping it: its share of epsilon is 1/m."""
        fidelity: Vector = np.tanh(self.epsilon / np.bincount(owners)[owners] / 2)
        return fidelity

    def release(self, labels: Vector, owners: Indices, rng: np.random.Generator) -> Vector:
        """A 0 or 1 for each of `labels` [n]. A tie comes out as a fair coin, and so does not show."""
        return (rng.random(len(labels)) < 0.5 + self.fidelity(owners) * (labels - 0.5)).astype(np.float64)

    def debiased(self, responses: Vector, owners: Indices) -> Vector:
        """Soft labels whose expectation is the true label."""
        return 0.5 + (responses - 0.5) / self.fidelity(owners)
