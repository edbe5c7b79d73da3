"""Tests of a selection of names: its noise, and whether its threshold is as high as its delta requires."""

import math
from collections.abc import Iterator

import numpy as np
from scipy import stats

from pdmbrl.auditing.noise import Test, two_sided
from pdmbrl.auditing.taps import noiseless
from pdmbrl.privacy.accounting import epsilon_spent
from pdmbrl.privacy.gate import Gate
from pdmbrl.privacy.guarantee import Guarantee
from pdmbrl.privacy.mechanisms import NamesPlan
from pdmbrl.privacy.randomness import Randomness

_TRIALS, _MOST_VOTERS = 2000, 5000
_ROUNDING = 1e-6


def selection_tests(
    plan: NamesPlan, guarantee: Guarantee, count: float, randomness: Randomness
) -> Iterator[Test]:
    """`count` is the noised number of units."""
    if plan.plan.noise_multiplier:
        gate = Gate(None, {plan.plan.name: plan.plan}, count, randomness)
        yield from _passing_test(plan, gate)
        yield from _threshold_tests(plan, gate, guarantee)


def _passing_test(plan: NamesPlan, gate: Gate[None]) -> Iterator[Test]:
    """Only names come out. So the real noise and threshold show in how many pass with votes just too few."""
    multiplier = plan.plan.noise_multiplier
    if (voters := max(1, round(plan.threshold - multiplier))) > _MOST_VOTERS:
        return
    mentions = np.repeat(np.arange(_TRIALS), voters)
    passed = gate.names(
        plan.plan.name, range(_TRIALS), mentions, np.arange(len(mentions)), plan.most, plan.log_failure
    )
    chance = stats.norm.sf((plan.threshold - voters) / multiplier)
    finding = f"The noise or the threshold of `{plan.plan.name}` is not as large as stated."
    yield Test(two_sided(stats.binom(_TRIALS, chance), len(passed)), finding)


def _threshold_tests(plan: NamesPlan, gate: Gate[None], guarantee: Guarantee) -> Iterator[Test]:
    """A failure is too rare to be seen, so its chance is worked out from the votes that one unit casts."""
    name, stated, log_chance = plan.plan.name, guarantee.details.get("threshold_delta", 0.0), -math.inf
    for held in (1, plan.most, 10 * plan.most):
        votes = noiseless(gate, name).noised_votes(
            name, np.arange(held), np.zeros(held, np.int64), plan.most
        )[1]
        passing = stats.norm.logsf(plan.threshold, votes, plan.plan.noise_multiplier)
        log_chance = max(log_chance, float(np.logaddexp.reduce(passing)))
    needed = log_chance + max(guarantee.epsilon, math.log(gate.count))
    if needed > (math.log(stated) if stated else -math.inf) + _ROUNDING:
        yield Test(
            0.0,
            f"The threshold of `{name}` is too low for its delta. Names that one unit holds need a delta of "
            f"{math.exp(min(needed, 0.0)):.2g}, and {stated:.2g} is stated.",
        )
    left = guarantee.delta - stated
    if (
        left <= 0
        or epsilon_spent(guarantee.events, left, guarantee.accountant) > guarantee.epsilon + _ROUNDING
    ):
        yield Test(0.0, f"The delta of `{name}` is not taken out of that of the other mechanisms.")
