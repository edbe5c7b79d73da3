"""Frozen plans. Each drives a mechanism and states its event, so the two cannot disagree."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from scipy.special import ndtri_exp

from pdmbrl.privacy.events import ADD_OR_REMOVE, Event

# The part of delta that pays for a threshold on names, where there is one.
THRESHOLD_DELTA_SHARE = 0.1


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
        shape = self.noise_multiplier, self.sampling_rate, self.rounds
        return Event(self.name, "gaussian", self.unit, self.neighbouring, *shape)


def gaussian_plans(events: Iterable[Event]) -> dict[str, GaussianPlan]:
    """The plans that the Gaussian ones among `events` state, by name."""
    plans = {}
    for event in events:
        if event.mechanism == "gaussian":
            assert event.noise_multiplier is not None and event.sampling_rate and event.rounds
            shape = event.noise_multiplier, event.sampling_rate, event.rounds
            plans[event.name] = GaussianPlan(event.name, event.unit, *shape, event.neighbouring)
    return plans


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
