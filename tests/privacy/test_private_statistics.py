"""Statistics of data with no known bounds."""

import numpy as np
import pytest
from numpy.typing import ArrayLike

from pdmbrl.config.train import TrainConfig
from pdmbrl.pipeline import planning
from pdmbrl.pipeline.inputs import load_dataset
from pdmbrl.pipeline.own_parts import OwnParts
from pdmbrl.pipeline.world_stage import WorldStage
from pdmbrl.privacy.budget import Budget
from pdmbrl.privacy.mechanisms import GaussianPlan
from pdmbrl.privacy.statistics import MOMENT_ROUNDS, SEARCH_ROUNDS, centres_and_scales, correlation, quantile
from pdmbrl.stages.stage import requests_of
from tests.references import gate_of

UNITS = 1000


def planned(name: str, rounds: int, noise_multiplier: float = 10.0) -> GaussianPlan:
    return GaussianPlan(name, "trajectory", noise_multiplier, rounds=rounds)


def columns(centres: ArrayLike, scales: ArrayLike) -> np.ndarray:
    """[units, steps, columns]"""
    return centres + np.random.default_rng(0).normal(size=(UNITS, 30, len(scales))) * scales


def estimate(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    gate = gate_of(planned("a_search", SEARCH_ROUNDS), planned("a_moments", MOMENT_ROUNDS), count=UNITS)
    return centres_and_scales(values.mean(1), values.var(1), gate, "a")


def test_the_demos_scales_are_within_four_times_in_198_of_200_draws() -> None:
    config = TrainConfig()
    assert config.privacy.epsilon == 1
    dataset = load_dataset(config)
    data = dataset.records.data
    changes = data.next_observations - data.observations
    values = np.column_stack([data.observations, changes, data.rewards]).astype(np.float64)
    by_unit = values.reshape(data.episodes, -1, values.shape[1])
    means, variances, truth = by_unit.mean(1), by_unit.var(1), values.std(0)
    budget = Budget(1.0, 1e-5, "trajectory")
    budget.release_count(data.episodes)
    stage = WorldStage.of(config, dataset, OwnParts())
    plans = budget.divide(requests_of(planning.planned(config, stage.task, OwnParts(), data.episodes).stages))
    close = 0
    for seed in range(200):
        count = gate_of(seed=seed).noised_count(budget.events[0], data.episodes)
        gate = gate_of(*plans.values(), count=count, seed=seed)
        ratios = centres_and_scales(means, variances, gate, "scale")[1] / truth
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


@pytest.mark.parametrize("level", [0.1, 0.5, 0.9])
def test_a_quantile_gives_each_unit_one_vote(level: float) -> None:
    own = np.random.default_rng(0).normal(size=UNITS)
    values, units = np.append(own, np.full(5000, 7.0)), np.append(np.arange(UNITS), np.full(5000, UNITS))
    found = quantile(values, units, level, (-8, 8), gate_of(planned("a", 12, 3.0), count=UNITS), "a")
    assert (own < found).mean() == pytest.approx(level, abs=0.02)


def test_correlations() -> None:
    truth = np.array([[1, 0.8, 0], [0.8, 1, -0.3], [0, -0.3, 1]])
    values = np.random.default_rng(0).multivariate_normal(np.zeros(3), truth, (UNITS, 100))
    matrix, noise = correlation(np.split(values, 4), 3, gate_of(planned("a", 1), count=UNITS), "a")
    np.testing.assert_allclose(matrix, truth, atol=0.08)
    assert 0 < noise < 0.1
