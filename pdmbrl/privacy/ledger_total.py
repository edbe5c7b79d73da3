"""The total over runs whose settings may each depend on the results of earlier ones.

Joint PLD accounting needs every mechanism fixed beforehand, so it does not apply. An RDP filter at a fixed
order does (Feldman and Zrnic, 2021). No one order suits both small and large totals, so twelve filters run
side by side, each on a twelfth of delta, and the best is taken. `docs/ledger.md` has the argument.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import dp_accounting
import numpy as np
from numpy.typing import NDArray

from pdmbrl.privacy.accounting import dp_event
from pdmbrl.privacy.events import ADD_OR_REMOVE, REPLACE, Event
from pdmbrl.privacy.guarantee import Guarantee

ORDERS = 1 + 2.0 ** np.arange(-2, 10)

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


def compose_runs(runs: Sequence[Guarantee], delta: float) -> Total:
    """One guarantee for all `runs` on a dataset, at a `delta` that was fixed before them."""
    events = [event for run in runs for event in run.events]
    if not events:
        return Total(0.0, delta, None, ADD_OR_REMOVE)
    unit = _shared_unit([event.unit for event in events])
    neighbouring = REPLACE if any(event.neighbouring == REPLACE for event in events) else ADD_OR_REMOVE
    if unit is None:
        return Total(math.inf, delta, None, neighbouring)

    def is_two_steps(event: Event) -> bool:
        # Changing a unit, or a part of one, is removing it and adding its new form.
        return event.neighbouring == ADD_OR_REMOVE and (neighbouring == REPLACE or event.unit != unit)

    # A lone run depends on no other, so its own accounting stands.
    if len(runs) == 1 and runs[0].delta <= delta and not any(map(is_two_steps, events)):
        return Total(runs[0].epsilon, runs[0].delta, unit, neighbouring)
    epsilon = sum(event.epsilon * (1 + is_two_steps(event)) for event in events if event.epsilon is not None)
    if curves := [_rdp(event, is_two_steps(event)) for event in events if event.epsilon is None]:
        epsilon += dp_accounting.rdp.compute_epsilon(ORDERS, sum(curves), delta / len(ORDERS))[0]
    # A run that chose names by a threshold may fail outright, with a chance that no event holds.
    failures = sum(
        run.details.get("threshold_delta", 0.0) * (1 + any(map(is_two_steps, run.events))) for run in runs
    )
    return Total(float(epsilon), delta + failures, unit, neighbouring)


def _shared_unit(units: Sequence[str]) -> str | None:
    first, *others = [(unit, *_CONTAINED.get(unit, ())) for unit in units]
    return next((unit for unit in first if all(unit in other for other in others)), None)


@lru_cache(maxsize=4096)
def _rdp(event: Event, two_steps: bool) -> NDArray[np.float64]:
    def at(orders: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray(dp_accounting.rdp.RdpAccountant(orders).compose(dp_event(event)).rdp)

    if not two_steps:
        return at(ORDERS)
    # The weak triangle inequality of Renyi divergence (Mironov, 2017, corollary 4).
    return np.asarray((ORDERS - 0.5) / (ORDERS - 1) * at(2 * ORDERS) + at(2 * ORDERS - 1))
