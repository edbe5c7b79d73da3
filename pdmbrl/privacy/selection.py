"""Private choices: the largest coordinates of a vector, and the names that many units share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from scipy.special import ndtri_exp

from pdmbrl.privacy.capping import capped_rows
from pdmbrl.privacy.events import ADD_OR_REMOVE, Event
from pdmbrl.privacy.plans import GaussianPlan
from pdmbrl.privacy.randomness import Randomness
from pdmbrl.privacy.sums import Vector, add_noise
from pdmbrl.privacy.units import Indices

Name = TypeVar("Name")


@dataclass(frozen=True)
class TopPlan:
    """`rounds` choices of the `size` best scores, by one-shot Gumbel noise, which together cost `rho`."""

    name: str
    unit: str
    rho: float
    size: int
    rounds: int = 1

    @property
    def pick_epsilon(self) -> float:
        """Each pick is an exponential mechanism of this epsilon, which costs its square over 8 in zCDP."""
        return math.sqrt(8 * self.rho / (self.size * self.rounds))

    def event(self) -> Event:
        details = {"picks": self.size, "runs": self.rounds}
        return Event(self.name, "gumbel_top_k", self.unit, ADD_OR_REMOVE, rho=self.rho, details=details)

    def release(self, scores: Vector, sensitivity: float, index: int, rng: np.random.Generator) -> Indices:
        """The sorted places of the best `scores`, each of which one unit moves by at most `sensitivity`."""
        if not 0 <= index < self.rounds:
            raise ValueError(f"the plan covers {self.rounds} rounds, and round {index} is not among them")
        noised = scores + rng.gumbel(0.0, 2 * sensitivity / self.pick_epsilon, len(scores))
        return np.sort(np.argsort(-noised)[: self.size])


def allowed_log_failure(delta: float, epsilon: float, count: float) -> float:
    """Of the chance that a name passes which one given unit alone holds, if that is to cost `delta`.

    Taking the failure out of the analysis costs a factor of exp(epsilon) in one direction. And among `count`
    units, the chance that this befalls any of them should be no more than `delta` either.
    """
    return math.log(delta) - max(epsilon, math.log(count)) if delta else -math.inf


def threshold_details(delta: float, epsilon: float, count: float) -> dict[str, float]:
    """What a guarantee states of a threshold: its `delta`, and that chance, rounded up to a power of ten."""
    if not delta:
        return {}
    exponent = max(allowed_log_failure(delta, epsilon, count) / math.log(10), -300)
    return {"threshold_delta": delta, "name_chance": min(delta, float(f"1e{math.ceil(exponent)}"))}


@dataclass(frozen=True)
class NamesPlan:
    """Releases the names whose noised votes pass a threshold. A unit votes for at most `most` names.

    Some name that only one given unit holds gets through with a chance of at most exp(`log_failure`).
    """

    plan: GaussianPlan
    most: int
    log_failure: float

    @property
    def threshold(self) -> float:
        if not self.plan.noise_multiplier:
            return 0.0
        return 1 - self.plan.noise_multiplier * float(ndtri_exp(self.log_failure - math.log(self.most)))

    def statistic(self, names: Indices, owners: Indices, rng: np.random.Generator) -> Vector:
        """Votes by name, of L2 sensitivity 1, from `names` and `owners` [mentions]. Sensitive."""
        held = np.unique(np.stack([owners, names], 1), axis=0)
        voters, voted = held[capped_rows(held[:, 0], self.most, rng)].T
        votes: Vector = np.bincount(voted, np.bincount(voters)[voters] ** -0.5).astype(np.float64)
        return votes

    def ranked(self, names: Indices, owners: Indices, rng: np.random.Generator) -> Indices:
        """The names that pass, by their noised votes, the most first."""
        votes = self.statistic(names, owners, rng)
        noised = add_noise(self.plan, votes, 0, rng)
        # A name without a vote must stay out: it may exist in this dataset only.
        passing = np.flatnonzero((votes > 0) & (noised > self.threshold))
        return passing[np.argsort(-noised[passing], kind="stable")]

    def release(self, names: Indices, owners: Indices, rng: np.random.Generator) -> Indices:
        """The same, in their own order."""
        return np.sort(self.ranked(names, owners, rng))


@dataclass(frozen=True)
class NoisedNames:
    plan: NamesPlan
    randomness: Randomness

    def ask(self, names: Sequence[Name], mentions: Indices, owners: Indices) -> list[Name]:
        """Those of the `names` that pass, the most voted first. `mentions` are places among them."""
        rng = self.randomness.generator(self.plan.plan.name)
        return [names[place] for place in self.plan.ranked(mentions, owners, rng)]
