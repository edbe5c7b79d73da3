"""The most that any attacker can achieve, who must tell two neighbouring datasets apart.

Every pair (epsilon, delta) that a release satisfies bounds every test. Its mechanisms satisfy a whole curve
of such pairs, which bounds a test far more tightly than the one pair that is stated.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
from dp_accounting.rdp.rdp_privacy_accountant import compute_delta
from numpy.typing import NDArray
from scipy.special import expit

from pdmbrl.privacy.accounting import loss_distribution, renyi_accountant
from pdmbrl.privacy.events import ADD_OR_REMOVE, Event
from pdmbrl.privacy.gaussian_dp import gaussian_delta, is_sampled, squared_mu
from pdmbrl.privacy.guarantee import Guarantee
from pdmbrl.privacy.ledger_total import Total, squared_mu_of_runs

_Floats = NDArray[np.float64]
# Leaving a pair out only loosens the bound. Those past the last say nothing at three digits.
_EPSILONS = np.linspace(0.0, 12.0, 601)
_LARGEST_EPSILON = 50.0
# A run has a handful. A stranger's file may list thousands, each of which takes time to compose.
_MOST_SAMPLED = 50
_ROUNDING = 1e-9


@dataclass(frozen=True, eq=False)
class AttackLimit:
    """Pairs of `epsilons` and `deltas` that all hold, whichever of the two datasets is the true one."""

    epsilons: _Floats
    deltas: _Floats

    @property
    def accuracy(self) -> float:
        """The most often that an attacker is right, where both datasets are equally likely."""
        return float(np.min(expit(self.epsilons) + self.deltas * expit(-self.epsilons), initial=1.0))

    def members_found(self, false_alarms: float) -> float:
        """The most, by a test that wrongly accuses that share of the outsiders."""
        factors = np.exp(self.epsilons)
        lines = factors * false_alarms + self.deltas, 1 - (1 - false_alarms - self.deltas) / factors
        return float(np.min(lines, initial=1.0))


def stated_limit(epsilon: float, delta: float) -> AttackLimit:
    """What that one pair alone allows."""
    return _limit(None, 0.0, epsilon, delta)


def attack_limit(guarantee: Guarantee) -> AttackLimit:
    """Of one run, without its learned reward. It holds given the noised count, which chose the events."""
    curve = _curve(guarantee.events, guarantee.delta)
    return _limit(curve, guarantee.details.get("threshold_delta", 0.0), guarantee.epsilon, guarantee.delta)


def attack_limit_with_reward(guarantee: Guarantee) -> AttackLimit:
    """For someone who is both in the trajectories and among the labellers."""
    parts = [guarantee, *filter(None, [guarantee.reward])]
    total = sum(squared_mu(p.events, p.delta) if _can_compose(p.events) else math.inf for p in parts)
    return _gaussian_limit(total, *guarantee.combined)


def accuracy_over_runs(runs: Sequence[Sequence[Guarantee]], total: Total) -> float:
    """As `AttackLimit.accuracy`, for the `runs` that `compose_runs` made this `total` of."""
    flat = [run for group in runs for run in group]
    if total.unit is None or not all(_can_compose(run.events) for run in flat):
        return stated_limit(total.epsilon, total.delta).accuracy
    kinds = {(event.unit, event.neighbouring) for run in flat for event in run.events}
    if len(runs) == 1 and len(kinds) == 1:
        return max(attack_limit(run).accuracy for run in flat)
    return _gaussian_limit(squared_mu_of_runs(runs, total), total.epsilon, total.delta).accuracy


def _gaussian_limit(squared: float, epsilon: float, delta: float) -> AttackLimit:
    """Of runs that are mu-GDP but for their slacks and their thresholds, each at most `delta` in all."""
    curve = gaussian_delta(math.sqrt(squared), _EPSILONS) if 0 < squared < math.inf else None
    return _limit(curve, 2 * delta, epsilon, delta)


def _limit(curve: _Floats | None, failure: float, epsilon: float, delta: float) -> AttackLimit:
    """`failure` is a chance that the curve leaves out. One direction pays e^epsilon times for it."""
    epsilons, deltas = np.array([epsilon]), np.array([delta])
    if curve is not None:
        epsilons = np.append(epsilons, _EPSILONS)
        deltas = np.append(deltas, curve + _ROUNDING + failure * np.exp(_EPSILONS))
    kept = (epsilons <= _LARGEST_EPSILON) & (deltas < 1)
    return AttackLimit(epsilons[kept], deltas[kept])


def _can_compose(events: Sequence[Event]) -> bool:
    """If not, only the stated pair is used."""
    gaussians = [event for event in events if event.epsilon is None and event.rho is None]
    sampled = list(filter(is_sampled, gaussians))
    return (
        len({(event.unit, event.neighbouring) for event in events}) == 1
        and all(1e-3 <= (event.noise_multiplier or 0) <= 1e9 and event.rounds for event in gaussians)
        and all(event.neighbouring == ADD_OR_REMOVE for event in sampled)
        and len(sampled) <= _MOST_SAMPLED
    )


@lru_cache(maxsize=64)
def _curve(events: tuple[Event, ...], delta: float) -> _Floats | None:
    """Delta at each of `_EPSILONS`. No pure events tell more than one randomised response does."""
    pure = sum(event.epsilon for event in events if event.epsilon is not None)
    if not _can_compose(events) or pure > _LARGEST_EPSILON:
        return None
    shifted = np.stack([_EPSILONS - pure, _EPSILONS + pure])
    sizes, places = np.unique(np.abs(shifted), return_inverse=True)
    joint = _joint_curve(tuple(event for event in events if event.epsilon is None), delta)
    deltas = joint(sizes)[places.reshape(shifted.shape)]
    # Below zero, a curve follows from that of the other direction.
    factors = np.exp(np.minimum(shifted, 0.0))
    truthful, flipped = 1 - factors + factors * deltas
    return np.asarray(expit(pure) * truthful + expit(-pure) * flipped)


def _joint_curve(events: tuple[Event, ...], delta: float) -> Callable[[_Floats], _Floats]:
    """From rising epsilons of 0 or more to the larger delta of adding and of removing, rounded up."""
    if not events:
        return np.zeros_like
    if all(event.rho is None for event in events):
        if not any(map(is_sampled, events)):
            return partial(gaussian_delta, math.sqrt(squared_mu(events, 0.0)))
        if (losses := loss_distribution(events, delta)) is not None:
            return lambda epsilons: np.asarray(losses.get_delta_for_epsilon(epsilons))
    tally = renyi_accountant(events)
    known = np.where(tally.rdp > 0, tally.rdp, np.inf).tolist()  # An order that failed vouches for nothing.
    return np.vectorize(lambda epsilon: compute_delta(tally.orders.tolist(), known, epsilon)[0], [float])
