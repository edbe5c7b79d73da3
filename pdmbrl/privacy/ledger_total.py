"""The total over runs whose settings may each depend on the results of earlier ones.

Joint PLD accounting needs every mechanism fixed beforehand, so it does not apply. Filters in Gaussian DP
(Smith and Thakurta, 2022) and in Renyi DP (Feldman and Zrnic, 2021) do. Both run side by side, each on its
own part of delta, and the lower total is taken. `docs/ledger.md` has the argument.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import dp_accounting
import numpy as np
from numpy.typing import NDArray

from pdmbrl.privacy.accounting import dp_event
from pdmbrl.privacy.events import ADD_OR_REMOVE, REPLACE, Event
from pdmbrl.privacy.gaussian_dp import is_sampled, squared_mu
from pdmbrl.privacy.guarantee import Guarantee

ORDERS = 1 + 2.0 ** np.arange(-2, 10)
# Of delta. The rest goes to the Gaussian curve itself.
_RENYI_SHARE, _SLACK_SHARE, _NAMES_SHARE = 0.15, 0.1, 0.15
_LARGEST_SQUARED_MU = 1e4

# The units that each unit contains: what protects an owner also protects one of that owner's trajectories.
_CONTAINED = {
    "owner": ("trajectory",),
    "user": ("trajectory", "comparison", "user_labels", "label"),
    "comparison": ("label",),
    "user_labels": ("label",),
}


@dataclass(frozen=True)
class Total:
    epsilon: float
    delta: float
    unit: str | None
    """The largest unit that every run protects. None if there are no runs, or they share no unit."""
    neighbouring: str


def compose_runs(runs: Sequence[Guarantee | Sequence[Guarantee]], delta: float) -> Total:
    """One guarantee for all `runs` on a dataset, at a `delta` that was fixed before them.

    A sequence among them holds runs on disjoint units. The total has a larger delta only if the runs'
    thresholds for names use up their part of it.
    """
    groups = [[run] if isinstance(run, Guarantee) else list(run) for run in runs]
    flat = [run for group in groups for run in group]
    events = [event for run in flat for event in run.events]
    if not events:
        return Total(0.0, delta, None, ADD_OR_REMOVE)
    unit = _shared_unit([event.unit for event in events])
    neighbouring = REPLACE if any(event.neighbouring == REPLACE for event in events) else ADD_OR_REMOVE
    if unit is None:
        return Total(math.inf, delta, None, neighbouring)
    steps = partial(_steps, unit, neighbouring)
    # A lone run depends on no other, so its own accounting stands.
    if len(groups) == 1 and max(run.delta for run in flat) <= delta and max(map(steps, events)) == 1:
        return Total(max(run.epsilon for run in flat), max(run.delta for run in flat), unit, neighbouring)
    totals = [_by_gaussian_dp(groups, steps, delta), _by_renyi_dp(groups, steps, _RENYI_SHARE * delta)]
    pure = sum(event.epsilon * steps(event) for event in events if event.epsilon is not None)
    if all(event.epsilon is not None for event in events):
        totals.append(pure)
    failures = sum(_name_chance(run) * max(map(steps, run.events), default=1) for run in flat)
    return Total(float(min(totals)), delta + max(0.0, failures - _NAMES_SHARE * delta), unit, neighbouring)


def squared_mu_of_runs(groups: Sequence[Sequence[Guarantee]], total: Total) -> float:
    """Of the runs behind a `total`. They are mu-GDP together, but for their slacks and their thresholds."""
    return _summed_squared_mu(groups, partial(_steps, total.unit, total.neighbouring), total.delta)


def _steps(unit: str | None, neighbouring: str, event: Event) -> int:
    """Changing a unit, or a part of one, is removing it and adding its new form."""
    return 1 + (event.neighbouring == ADD_OR_REMOVE and (neighbouring == REPLACE or event.unit != unit))


def _name_chance(run: Guarantee) -> float:
    """That the run published a name which only one given unit holds. No event covers that."""
    at_most = run.details.get("threshold_delta", 0.0) * math.exp(-run.epsilon)
    return float(run.details.get("name_chance", at_most))


def _by_gaussian_dp(groups: list[list[Guarantee]], steps: Callable[[Event], int], delta: float) -> float:
    if (total := _summed_squared_mu(groups, steps, delta)) == math.inf:
        return math.inf
    own = (1 - _SLACK_SHARE - _RENYI_SHARE - _NAMES_SHARE) * delta
    return float(dp_accounting.get_epsilon_gaussian(total**-0.5, own)) if total else 0.0


def _summed_squared_mu(
    groups: Sequence[Sequence[Guarantee]], steps: Callable[[Event], int], delta: float
) -> float:
    total = 0.0
    for number, group in enumerate(groups, 1):
        # However many runs there are, their slacks add up to less than that share.
        slack = _SLACK_SHARE * delta / (number * (number + 1))
        total += max(_squared_mu(run, steps, slack) for run in group)
        if total > _LARGEST_SQUARED_MU:
            return math.inf
    return total


def _squared_mu(run: Guarantee, steps: Callable[[Event], int], slack: float) -> float:
    once, twice = ([event for event in run.events if steps(event) == count] for count in (1, 2))
    # Two steps double mu, but would make far more of a slack.
    return math.inf if any(map(is_sampled, twice)) else squared_mu(once, slack) + 4 * squared_mu(twice, slack)


def _by_renyi_dp(groups: list[list[Guarantee]], steps: Callable[[Event], int], delta: float) -> float:
    zeros = np.zeros(len(ORDERS))
    curves = (
        [sum((_rdp(event, steps(event)) for event in run.events), zeros) for run in group] for group in groups
    )
    return _epsilon_of(sum((np.max(own, axis=0) for own in curves), zeros), delta)


def _epsilon_of(curve: NDArray[np.float64], delta: float) -> float:
    """An order that could not be computed vouches for nothing. dp-accounting would take a NaN for no cost."""
    known = np.where(np.isnan(curve), np.inf, curve)
    return float(dp_accounting.rdp.compute_epsilon(ORDERS, known, delta / len(ORDERS))[0])


def _shared_unit(units: Sequence[str]) -> str | None:
    first, *others = [(unit, *_CONTAINED.get(unit, ())) for unit in units]
    return next((unit for unit in first if all(unit in other for other in others)), None)


@lru_cache(maxsize=4096)
def _rdp(event: Event, steps: int) -> NDArray[np.float64]:
    if event.epsilon is not None:
        # That of randomised response, which is the most telling pure mechanism.
        size = steps * event.epsilon
        sums = np.logaddexp(ORDERS * size, (1 - ORDERS) * size) - np.logaddexp(0, size)
        return np.asarray(sums / (ORDERS - 1))

    def at(orders: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray(dp_accounting.rdp.RdpAccountant(orders).compose(dp_event(event)).rdp)

    if steps == 1:
        return at(ORDERS)
    # The weak triangle inequality of Renyi divergence (Mironov, 2017, corollary 4).
    return np.asarray((ORDERS - 0.5) / (ORDERS - 1) * at(2 * ORDERS) + at(2 * ORDERS - 1))
