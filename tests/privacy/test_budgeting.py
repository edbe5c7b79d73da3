"""Sampling, calibration and the division of a budget."""

import math
from dataclasses import replace

import numpy as np
import pytest
from dp_accounting import GaussianDpEvent, PoissonSampledDpEvent, pld
from scipy import stats

from pdmbrl.common.errors import UserError
from pdmbrl.privacy.accounting import calibrate_noise, epsilon_spent, gaussian_event
from pdmbrl.privacy.budget import Budget, Request
from pdmbrl.privacy.events import REPLACE
from pdmbrl.privacy.plans import CountPlan, GaussianPlan
from pdmbrl.privacy.randomness import Randomness
from pdmbrl.privacy.units import Units

REQUESTS = (Request("scales", 0.1, rounds=19), Request("moments", 0.2), Request("dynamics", 0.7, 0.2, 300))


def test_sampling_includes_each_unit_independently() -> None:
    """Every one of the 32 subsets of five units turns up as often as five separate coins would make it."""
    plan, rng, draws = GaussianPlan("test", "trajectory", 1.0, 0.3), Randomness(0).generator("test"), 15_000
    seen = np.bincount([(2 ** plan.sample(5, rng)).sum() for _ in range(draws)], minlength=32)
    sizes = np.array([subset.bit_count() for subset in range(32)])
    assert stats.chisquare(seen, draws * 0.3**sizes * 0.7 ** (5 - sizes)).pvalue > 1e-3


def test_samples_of_a_large_population_vary_in_size_and_cover_it() -> None:
    plan, randomness = GaussianPlan("test", "trajectory", 1.0, 0.002), Randomness(0)
    samples = [plan.sample(50_000, randomness.generator("test", index)) for index in range(1000)]
    assert all(len(set(sample)) == len(sample) for sample in samples)
    sizes = [len(sample) for sample in samples]
    assert np.mean(sizes) == pytest.approx(100, abs=1.2)
    assert np.var(sizes) == pytest.approx(99.8, rel=0.15)
    assert stats.chisquare(np.bincount(np.concatenate(samples) // 500)).pvalue > 1e-3


def test_a_unit_draws_only_its_own_rows_and_all_of_them_alike() -> None:
    rng = np.random.default_rng(0)
    owners, keep = rng.integers(4, size=60), rng.random(60) < 0.7
    units, chosen = Units.from_owners(owners, 5, keep), np.arange(4)
    shuffled, real = units.shuffled(chosen, 32, rng)
    for unit in chosen:
        own = np.flatnonzero(keep & (owners == unit))
        assert sorted(shuffled[unit][real[unit]]) == list(own)
        assert set(shuffled[unit]) == set(own)
        rows, counts = np.unique(units.draw(np.full(2000, unit), 3, rng), return_counts=True)
        assert list(rows) == list(own)
        assert stats.chisquare(counts).pvalue > 1e-3
    assert units.sizes(np.array([4])) == 0


def test_noise_repeats_only_with_a_noise_seed_name_and_round() -> None:
    keys = [(None, "a", 0), (None, "a", 0), (1, "a", 0), (2, "a", 0), (1, "b", 0), (1, "a", 1), (1, "a", 0)]
    draws = [Randomness(seed).generator(name, index).random() for seed, name, index in keys]
    assert draws[2] == draws[-1]
    assert len(set(draws)) == len(keys) - 1


def test_the_count_has_laplace_noise_of_its_stated_epsilon() -> None:
    plan, rng = CountPlan("trajectory", 0.02), Randomness(0).generator("count")
    noise = np.array([plan.release(10_000, rng) for _ in range(5000)]) - 10_000
    assert stats.kstest(noise, "laplace", (0, 1 / plan.event().epsilon)).pvalue > 1e-3
    assert min(plan.release(1, rng) for _ in range(50)) == 1


@pytest.mark.parametrize(
    ("epsilon", "accountant"),
    [*((epsilon, "pld") for epsilon in (0.05, 0.3, 1, 8, 100)), (0.05, "rdp"), (100, "rdp")],
)
def test_a_divided_budget_is_used_up_and_never_overspent(epsilon: float, accountant: str) -> None:
    budget = Budget(epsilon, 1e-5, "trajectory", accountant)
    budget.release_count(1000)
    plans = budget.divide(REQUESTS)
    assert 0.99 * epsilon <= budget.guarantee().epsilon <= epsilon
    precisions = [plans[name].rounds / plans[name].noise_multiplier ** 2 for name in ("scales", "moments")]
    assert precisions[1] / precisions[0] == pytest.approx(2)


@pytest.mark.parametrize("epsilon", [0.05, 1, 100])
@pytest.mark.parametrize(("rate", "rounds"), [(0.2, 300), (0.001, 7000)])
def test_calibrated_noise_holds_on_a_finer_grid(epsilon: float, rate: float, rounds: int) -> None:
    multiplier = calibrate_noise(epsilon, 1e-5, rate, rounds)
    fine = pld.PLDAccountant(value_discretization_interval=5e-3 * epsilon / math.sqrt(rounds))
    fine.compose(PoissonSampledDpEvent(rate, GaussianDpEvent(multiplier)), rounds)
    assert 0.98 * epsilon <= fine.get_epsilon(1e-5) <= epsilon


def test_a_budget_refuses_what_it_cannot_account_for() -> None:
    budget = Budget(1.0, 1e-5, "trajectory")
    budget.release_count(100)
    with pytest.raises(UserError, match="above the 1 asked for"):
        budget.divide([Request("dynamics", noise_multiplier=1.0)])
    assert [event.name for event in budget.events] == ["count"]
    with pytest.raises(ValueError, match="name of its own"):
        budget.release_count(100)
    budget.divide(REQUESTS[:1])
    with pytest.raises(ValueError, match="fixed at once"):
        budget.divide(REQUESTS[1:2])
    event = gaussian_event(5.0, 1.0, 1)
    with pytest.raises(ValueError, match="one unit and neighbouring"):
        epsilon_spent([event, replace(event, neighbouring=REPLACE)], 1e-5)
