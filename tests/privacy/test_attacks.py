"""The attacker's limits, against the best attack where that is known."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binom, norm

from pdmbrl.privacy.accounting import epsilon_spent, gaussian_event
from pdmbrl.privacy.attacks import accuracy_over_runs, attack_limit, attack_limit_with_reward
from pdmbrl.privacy.events import REPLACE, Event
from pdmbrl.privacy.guarantee import Guarantee
from pdmbrl.privacy.ledger_total import compose_runs

ALARMS = (0.001, 0.01, 0.1, 0.5, 0.9)


def run_of(*events, delta=1e-5):
    return Guarantee(epsilon_spent(events, delta), delta, events[0].unit, events=events)


def assert_tight(limit, outsider, member, slack):
    """From the chances of each outcome. By Neyman and Pearson, the best tests go by their ratio."""
    best = np.maximum(outsider, member).sum() / 2
    assert best <= limit.accuracy + 1e-12 <= best + slack
    for alarms in ALARMS:
        found = []
        for null, other in ((outsider, member), (member, outsider)):
            order = np.argsort(-(other / null))
            found.append(np.interp(alarms, *(np.append(0, each[order].cumsum()) for each in (null, other))))
        assert max(found) <= limit.members_found(alarms) + 1e-12 <= max(found) + 10 * slack


def bins(mean):
    edges = np.linspace(-7, 7, 1401)
    return np.diff(norm.cdf(edges, mean))


@pytest.mark.parametrize("mu", [0.05, 0.7, 1.7, 4])
def test_gaussian_noise_gives_the_closed_form(mu):
    limit = attack_limit(run_of(gaussian_event(3 / mu, 1.0, 9)))
    assert 0 <= limit.accuracy - norm.cdf(mu / 2) < 1e-6
    assert all(0 <= limit.members_found(a) - norm.cdf(norm.ppf(a) + mu) < 1e-3 for a in ALARMS)


@pytest.mark.parametrize("epsilon", [0.1, 1, 3])
def test_randomised_response_gives_the_closed_form(epsilon):
    limit = attack_limit(run_of(Event("labels", "randomized_response", "label", REPLACE, epsilon=epsilon)))
    chances = expit(np.array([epsilon, -epsilon]))
    assert_tight(limit, chances, chances[::-1], 1e-9)


def test_a_pure_count_adds_to_gaussian_noise():
    limit = attack_limit(run_of(Event("count", "laplace", "unit", epsilon=0.5), gaussian_event(1.0, 1.0, 1)))
    chances = expit(np.array([0.5, -0.5]))
    assert_tight(limit, np.outer(chances, bins(0)).ravel(), np.outer(chances[::-1], bins(1)).ravel(), 1e-4)


def test_sampled_rounds_are_bounded_in_both_directions():
    outsider, member = bins(0), 0.7 * bins(0) + 0.3 * bins(1 / 0.8)
    twice = (np.outer(each, each).ravel() for each in (outsider, member))
    limit, (null, other) = attack_limit(run_of(gaussian_event(0.8, 0.3, 2))), twice
    best = np.maximum(null, other).sum() / 2
    assert best <= limit.accuracy <= best + 1e-3
    for one, another in ((null, other), (other, null)):
        order = np.argsort(-(another / one))
        found = np.interp(ALARMS, one[order].cumsum(), another[order].cumsum())
        assert all(found <= [limit.members_found(alarms) for alarms in ALARMS])


def test_a_zcdp_event_covers_the_selections_that_it_stands_for():
    # Each of 20 responses at epsilon 0.1 has a range of 0.2, and so costs 0.2² / 8.
    limit = attack_limit(run_of(Event("support", "gumbel_top_k", "unit", rho=20 * 0.2**2 / 8)))
    chances = binom.pmf(np.arange(21), 20, expit(0.1))
    assert_tight(limit, chances, chances[::-1], 0.06)


def test_a_threshold_for_names_counts_and_odd_events_leave_the_stated_pair():
    run = run_of(gaussian_event(1.0, 1.0, 1), delta=0.02)
    named = attack_limit(replace(run, details={"threshold_delta": 0.01}))
    assert named.accuracy == pytest.approx(norm.cdf(0.5) + 0.005)
    for events in ((), (gaussian_event(0.0, 1.0, 1),), (gaussian_event(1.0, 0.5, 0),)):
        assert attack_limit(Guarantee(1.0, 0.0, "unit", events=events)).accuracy == pytest.approx(expit(1))


def test_runs_on_the_same_people_add_up_and_those_on_others_do_not():
    one, other = (run_of(gaussian_event(1 / mu, 1.0, 1)) for mu in (0.6, 0.8))
    for groups, mu in (([[one], [other]], 1.0), ([[one, other]], 0.8), ([[one, other], [one]], 1.0)):
        assert 0 <= accuracy_over_runs(groups, compose_runs(groups, 1e-5)) - norm.cdf(mu / 2) < 1e-4
    assert 0 <= attack_limit_with_reward(replace(one, reward=other)).accuracy - norm.cdf(0.5) < 1e-4


def test_a_smaller_unit_pays_twice_for_a_run_on_a_larger_one():
    event = gaussian_event(2.0, 1.0, 1)
    groups = [[run_of(replace(event, unit=unit))] for unit in ("user", "trajectory")]
    expected = norm.cdf(math.hypot(2 * 0.5, 0.5) / 2)
    assert 0 <= accuracy_over_runs(groups, compose_runs(groups, 1e-5)) - expected < 1e-4
