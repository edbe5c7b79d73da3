"""Statistics of data with no known bounds."""

import numpy as np
import pytest
from numpy.typing import ArrayLike

from pdmbrl.config.train import TrainConfig
from pdmbrl.pipeline.inputs import load_dataset
from pdmbrl.pipeline.own_parts import OwnParts
from pdmbrl.pipeline.world_stage import WorldStage
from pdmbrl.privacy.budget import COUNT_SHARE, Budget
from pdmbrl.privacy.plans import CountPlan, GaussianPlan
from pdmbrl.privacy.randomness import Randomness
from pdmbrl.privacy.statistics import (
    MOMENT_ROUNDS,
    SEARCH_ROUNDS,
    NoisedMeans,
    centres_and_scales,
    clipped_sum,
    correlation,
    quantile,
)
from pdmbrl.world.fitting import requests

UNITS = 1000


def answers(rounds: int, noise_multiplier: float = 10.0) -> NoisedMeans:
    plan = GaussianPlan(f"{rounds} rounds", "trajectory", noise_multiplier, rounds=rounds)
    return NoisedMeans(plan, UNITS, Randomness(0))


def columns(centres: ArrayLike, scales: ArrayLike) -> np.ndarray:
    """[units, steps, columns]"""
    return centres + np.random.default_rng(0).normal(size=(UNITS, 30, len(scales))) * scales


def estimate(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return centres_and_scales(values.mean(1), values.var(1), answers(SEARCH_ROUNDS), answers(MOMENT_ROUNDS))


def test_the_demos_scales_are_within_four_times_in_198_of_200_draws() -> None:
    config = TrainConfig()
    assert config.privacy.epsilon == 1
    dataset = load_dataset(config)
    data = dataset.records.data
    changes = data.next_observations - data.observations
    values = np.column_stack([data.observations, changes, data.rewards]).astype(np.float64)
    by_unit = values.reshape(data.episodes, -1, values.shape[1])
    means, variances, truth = by_unit.mean(1), by_unit.var(1), values.std(0)
    counting, budget = CountPlan("trajectory", COUNT_SHARE), Budget(1.0, 1e-5, "trajectory")
    budget.charge(counting.event())
    plans = budget.divide(requests(WorldStage.of(config, dataset, OwnParts()).recipe(data.episodes)))
    close = 0
    for randomness in map(Randomness, range(200)):
        count = counting.release(data.episodes, randomness.generator("count"))
        queries = (NoisedMeans(plans[name], count, randomness) for name in ("scale_search", "scale_moments"))
        ratios = centres_and_scales(means, variances, *queries)[1] / truth
        close += bool(((ratios > 1 / 4) & (ratios < 4)).all())
    assert close >= 198


@pytest.mark.parametrize(
    ("centre", "scale"), [(0, 1), (0, 1e-5), (0, 1e9), (300, 2), (-1e5, 500), (1e-3, 1e-4), (101_325, 50)]
)
def test_large_offsets_and_tiny_and_huge_scales(centre: float, scale: float) -> None:
    centres, scales = estimate(columns([centre, 0, 5], [scale, 1, 3]))
    assert (np.abs(np.log2(scales / [scale, 1, 3])) < 2).all(), scales
    assert (np.abs(centres - [centre, 0, 5]) < scales).all(), centres


@pytest.mark.parametrize("value", [0.0, 1.0, -250.0])
def test_a_constant_column_gets_its_value_and_next_to_no_spread(value: float) -> None:
    centres, scales = estimate(columns([value, 0], [0, 1]))
    assert centres[0] == pytest.approx(value, rel=1e-3, abs=1e-6)
    assert scales[0] <= 1e-3 * abs(value)
    assert 0.5 < scales[1] < 2


def test_a_few_wild_units_change_little() -> None:
    values = columns([3, -2], [1, 10])
    values[:4] *= np.array([np.nan, np.inf, 1e30, 1e200])[:, None, None]
    with np.errstate(all="ignore"):
        centres, scales = estimate(values)
    np.testing.assert_allclose(scales, [1, 10], rtol=0.5)
    assert (np.abs(centres - [3, -2]) < 0.3 * scales).all()


def test_rows_are_clipped_and_those_not_finite_count_as_zero() -> None:
    rows = np.array([[0.3, 0.4], [-30, 40], [np.nan, 1], [np.inf, 0], [0, 0]])
    np.testing.assert_allclose(clipped_sum(rows, 1.0), [0.3 - 0.6, 0.4 + 0.8])


def test_an_answer_has_its_plans_noise_and_the_plan_runs_out() -> None:
    means = answers(1)
    noise = means.ask([np.zeros((1, 20_000))], 3.0)
    assert noise.std() == pytest.approx(10 * 3.0 / UNITS, rel=0.02)
    assert means.deviation(3.0) == pytest.approx(10 * 3.0 / UNITS)
    with pytest.raises(ValueError, match="does not cover"):
        means.ask([np.zeros((1, 1))], 3.0)


@pytest.mark.parametrize("level", [0.1, 0.5, 0.9])
def test_a_quantile_gives_each_unit_one_vote(level: float) -> None:
    own = np.random.default_rng(0).normal(size=UNITS)
    values, units = np.append(own, np.full(5000, 7.0)), np.append(np.arange(UNITS), np.full(5000, UNITS))
    found = quantile(values, units, level, (-8, 8), answers(12, 3.0))
    assert (own < found).mean() == pytest.approx(level, abs=0.02)


def test_correlations() -> None:
    truth = np.array([[1, 0.8, 0], [0.8, 1, -0.3], [0, -0.3, 1]])
    values = np.random.default_rng(0).multivariate_normal(np.zeros(3), truth, (UNITS, 100))
    matrix, noise = correlation(np.split(values, 4), 3, answers(1))
    np.testing.assert_allclose(matrix, truth, atol=0.08)
    assert 0 < noise < 0.1
