"""Sampling, calibration and the division of a budget."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from pdmbrl.common.errors import UserError
from pdmbrl.privacy.accounting import epsilon_spent, gaussian_event
from pdmbrl.privacy.budget import Budget, Request
from pdmbrl.privacy.events import REPLACE
from pdmbrl.privacy.gate import poisson_sample
from pdmbrl.privacy.randomness import Randomness
from pdmbrl.privacy.units import Units
from tests.references import gate_of

REQUESTS = (Request("scales", 0.1, rounds=19), Request("moments", 0.2), Request("dynamics", 0.7, 0.2, 300))


def test_sampling_includes_each_unit_independently() -> None:
    """Every one of the 32 subsets of five units turns up as often as five separate coins would make it."""
    rng, draws = Randomness(0).generator("test"), 15_000
    seen = np.bincount([(2 ** poisson_sample(5, 0.3, rng)).sum() for _ in range(draws)], minlength=32)
    sizes = np.array([subset.bit_count() for subset in range(32)])
    assert stats.chisquare(seen, draws * 0.3**sizes * 0.7 ** (5 - sizes)).pvalue > 1e-3


def test_samples_of_a_large_population_vary_in_size_and_cover_it() -> None:
    randomness = Randomness(0)
    samples = [poisson_sample(50_000, 0.002, randomness.generator("test", index)) for index in range(1000)]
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
    budget = Budget(1.0, 1e-5, "trajectory")
    budget.release_count(1)
    (event,) = budget.events
    noise = np.array([gate_of(seed=seed).noised_count(event, 10_000) for seed in range(5000)]) - 10_000
    assert stats.kstest(noise, "laplace", (0, 1 / event.epsilon)).pvalue > 1e-3
    assert min(gate_of(seed=seed).noised_count(event, 1) for seed in range(50)) == 1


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
