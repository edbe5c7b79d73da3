"""Totals in Gaussian DP, beside dp-accounting's composition of the same runs."""

from dataclasses import replace
from functools import cache

import dp_accounting as dp
import numpy as np
import pytest

from pdmbrl.privacy.budget import Budget, Request
from pdmbrl.privacy.events import Event
from pdmbrl.privacy.guarantee import Guarantee
from pdmbrl.privacy.ledger_account import Account, Entry
from pdmbrl.privacy.ledger_total import compose_runs

DELTA = 1e-5


@cache
def usual_run(epsilon):
    budget = Budget(epsilon, DELTA, "trajectory")
    budget.release_count(1000)
    budget.divide([Request("statistics", 0.1, rounds=20), Request("dynamics", 0.9, 0.25, 1200)])
    return budget.guarantee()


def random_run(rng):
    events = [Event("count", "laplace", "trajectory", epsilon=float(rng.choice([0.02, 0.3])))]
    for name in range(rng.integers(1, 3)):
        rate, rounds = float(rng.choice([0.01, 0.2, 0.5, 1])), int(rng.choice([1, 30, 300]))
        multiplier = max(0.7, rate * rounds**0.5 * rng.uniform(0.7, 6))
        events.append(Event(str(name), "gaussian", "trajectory", "add_or_remove", multiplier, rate, rounds))
    return Guarantee(1.0, DELTA, "trajectory", events=tuple(events))


def as_dp_event(event):
    if event.epsilon is not None:
        return dp.LaplaceDpEvent(1 / event.epsilon)
    sampled = dp.PoissonSampledDpEvent(event.sampling_rate, dp.GaussianDpEvent(event.noise_multiplier))
    return dp.SelfComposedDpEvent(sampled, event.rounds)


@pytest.mark.parametrize(("epsilons", "most"), [((1, 1), 1.6), ((1,) * 10, 3.9), ((8, 8), 13), ((1, 8), 9)])
def test_usual_runs_are_not_overcharged(epsilons, most):
    assert max(epsilons) < compose_runs(list(map(usual_run, epsilons)), DELTA).epsilon < most


@pytest.mark.parametrize("seed", range(12))
def test_no_total_is_below_the_joint_composition(seed):
    rng = np.random.default_rng(seed)
    runs = [random_run(rng) for _ in range(rng.integers(2, 5))]
    events = [event for run in runs for event in run.events]
    joint = dp.pld.PLDAccountant(value_discretization_interval=2e-3).compose(
        dp.ComposedDpEvent(list(map(as_dp_event, events)))
    )
    assert joint.get_epsilon(DELTA) <= compose_runs(runs, DELTA).epsilon


def test_the_two_parts_of_a_split_count_once_but_a_third_run_counts():
    entry = replace(Entry.reservation("run", 1, DELTA, "trajectory"), guarantee=usual_run(1), recorded=True)
    account = Account({"train": entry, "aside": replace(entry, beside="train")})
    assert account.total().epsilon == 1
    account.entries["aside again"] = replace(entry, beside="train")
    assert account.total().epsilon == compose_runs([usual_run(1)] * 2, DELTA).epsilon
