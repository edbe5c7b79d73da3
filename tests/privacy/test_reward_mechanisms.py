"""Searches of neighbouring datasets for a breach of each sensitivity, and measurements of the noise."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import softmax
from scipy.stats import norm

from pdmbrl.privacy.capping import capped_rows
from pdmbrl.privacy.concentration import (
    SCORE_SENSITIVITY,
    WEIGHT_SENSITIVITY,
    AboveThresholdPlan,
    ConcentratedMean,
    concentration_scores,
    inlier_weights,
)
from pdmbrl.privacy.plans import GaussianPlan
from pdmbrl.privacy.responses import ResponsePlan
from pdmbrl.privacy.selection import NamesPlan, TopPlan
from pdmbrl.privacy.sums import CentredMean, ClippedMean, Contributions

PLAN = GaussianPlan("test", "user", noise_multiplier=2.0, rounds=10)
NO_TEST = AboveThresholdPlan("test", "user", 1.0, ())
search = settings(max_examples=150, deadline=None, derandomize=True, database=None)
values = st.floats(-4, 4) | st.sampled_from([1e30, -1e200, math.inf, math.nan])
radii = st.floats(0.05, 5)


def rng() -> np.random.Generator:
    return np.random.default_rng(0)


@st.composite
def crowds(draw: st.DrawFn) -> np.ndarray:
    """A few points with many copies each: one more unit then moves many others' counts at once."""
    points = draw(arrays(float, (draw(st.integers(1, 4)), 2), elements=st.floats(-4, 4)))
    return np.repeat(points, draw(arrays(int, len(points), elements=st.integers(0, 30))), axis=0)


def change(mean: ClippedMean | CentredMean | ConcentratedMean, crowd: np.ndarray, added: np.ndarray) -> float:
    with np.errstate(all="ignore"):
        before, after = (
            mean.statistic(Contributions.of(rows)) for rows in (crowd, np.vstack([crowd, added]))
        )
    return float(np.linalg.norm(after - before))


@search
@given(crowds(), arrays(float, st.tuples(st.integers(1, 5), st.just(2)), elements=values), radii)
def test_a_unit_moves_the_clipped_sum_by_at_most_one(crowd, rows, clip) -> None:
    assert change(ClippedMean(PLAN, 10, clip, rows_per_unit=len(rows)), crowd, rows) <= 1


@search
@given(
    crowds(), arrays(float, 2, elements=values), arrays(float, 2, elements=radii), radii, st.floats(0.5, 0.95)
)
def test_a_unit_moves_the_centred_sum_and_vote_by_at_most_one(crowd, added, centre, radius, quantile) -> None:
    mean = CentredMean(PLAN, 10, 2, radius, quantile)
    mean.state["centre"][:] = centre
    assert change(mean, crowd, added) <= 1


@search
@given(crowds(), arrays(float, 2, elements=values), arrays(float, 2, elements=radii), radii)
def test_a_unit_moves_the_filtered_sum_by_at_most_one(crowd, added, centre, radius) -> None:
    mean = ConcentratedMean(PLAN, NO_TEST, 10, 2, radius)
    mean.state["centre"][:] = centre
    assert change(mean, crowd, added) <= 1


def test_one_unit_can_move_the_filtered_sum_by_several_clips() -> None:
    """A majority on the edge of the ramp: the reason why clipping after the filter is not enough."""
    mean = ConcentratedMean(PLAN, NO_TEST, 10, 1, widest=1.0)
    crowd = np.repeat([[10.0], [-10.0]], [200, 100], axis=0)
    assert 2.5 < change(mean, crowd, np.array([[-10.0]])) * WEIGHT_SENSITIVITY <= WEIGHT_SENSITIVITY


@search
@given(crowds(), arrays(float, 2, elements=st.floats(-4, 4)), radii)
def test_a_unit_moves_the_concentration_score_within_its_bound(crowd, added, radius) -> None:
    before, after = (
        concentration_scores(rows, np.array([radius])) for rows in (crowd, np.vstack([crowd, added]))
    )
    assert abs(after - before) <= SCORE_SENSITIVITY


@pytest.mark.parametrize("radius", [0.3, 0.8, 1.2, 3.0])
def test_scores_and_weights_match_their_definitions(radius: float) -> None:
    vectors = rng().standard_t(2, size=(150, 2))
    distances = np.linalg.norm(vectors[:, None] - vectors, axis=2)
    score = concentration_scores(vectors, np.array([radius]))
    assert score == pytest.approx((distances <= radius).sum() / 150 - 120)
    expected = np.interp((distances <= 2 * radius).sum(1), [75, 100], [0, 1])
    assert inlier_weights(vectors, radius) == pytest.approx(expected)


def test_aup_narrows_its_radius_and_drops_outliers() -> None:
    plan, test = GaussianPlan("test", "user", 0.0, rounds=1), AboveThresholdPlan("test", "user", 5.0, (0,))
    crowd = np.vstack([0.01 * rng().normal(size=(950, 3)), np.full((50, 3), 5.0)])
    mean = ConcentratedMean(plan, test, 1000, 3, widest=4.0)
    released, radius = mean.release(Contributions.of(crowd), 0, rng()), float(mean.state["radius"])
    assert 0.02 < radius < 0.06
    assert released == pytest.approx(Contributions.of(crowd[:950]).clipped_sum(radius / 2) / 1000)


@search
@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 3))), st.lists(st.integers(0, 11), min_size=1))
def test_a_unit_moves_the_votes_for_names_by_at_most_one(mentions, added) -> None:
    def votes(rows: list[tuple[int, int]]) -> np.ndarray:
        names, owners = np.array([(0, 0), *rows]).T
        counted = NamesPlan(PLAN, most=6, log_failure=-10).statistic(names, owners, rng())
        return np.pad(counted, (0, 12 - len(counted)))

    assert np.linalg.norm(votes([*mentions, *((name, 4) for name in added)]) - votes(mentions)) <= 1 + 1e-9


def test_a_lone_name_gets_through_no_more_often_than_stated() -> None:
    plan, generator = NamesPlan(PLAN, most=1, log_failure=math.log(0.1)), rng()
    lone = np.arange(20_000)
    assert len(plan.release(lone, lone, generator)) / len(lone) == pytest.approx(0.1, abs=0.006)
    assert 2 * norm.sf((NamesPlan(PLAN, 2, -20).threshold - 1) / 2) == pytest.approx(math.exp(-20))


@pytest.mark.parametrize(
    ("build", "sensitivity"),
    [
        (lambda: ClippedMean(PLAN, 100, clip=3.0), 3.0),
        (lambda: CentredMean(PLAN, 100, 40_000, radius=3.0, quantile=0.5), 3.0 / math.sqrt(0.95)),
        (lambda: ConcentratedMean(PLAN, NO_TEST, 100, 40_000, widest=3.0), 7.5),
    ],
)
def test_an_empty_round_gets_the_stated_noise_and_no_round_is_extra(build, sensitivity: float) -> None:
    empty = Contributions.of(np.zeros((0, 40_000)))
    assert build().release(empty, 0, rng()).std() == pytest.approx(2.0 * sensitivity / 100, rel=0.015)
    with pytest.raises(ValueError, match="covers 10 rounds"):
        build().release(empty, 10, rng())


def test_above_threshold_has_the_textbook_noise() -> None:
    """P(score + Lap(4s) >= Lap(2s)), in closed form, for s = sensitivity / epsilon of one run."""
    plan, generator, score = AboveThresholdPlan("test", "user", 2.0, (0, 5)), rng(), 6.0
    query, threshold = 8.0, 4.0
    fails = (query**2 * math.exp(-score / query) - threshold**2 * math.exp(-score / threshold)) / 96
    passed = np.mean([plan.passes([score], generator) for _ in range(20_000)])
    assert passed == pytest.approx(1 - fails, abs=0.01)


def test_a_gumbel_pick_is_the_exponential_mechanism_that_rho_pays_for() -> None:
    plan, generator, scores = (
        TopPlan("test", "comparison", rho=0.5, size=1, rounds=4),
        rng(),
        np.array([0, 3.0, 6]),
    )
    picks = np.concatenate([plan.release(scores, 1.5, 0, generator) for _ in range(10_000)])
    epsilon = math.sqrt(8 * 0.5 / 4)
    assert np.bincount(picks) / len(picks) == pytest.approx(softmax(epsilon * scores / 3), abs=0.015)


@pytest.mark.parametrize("labels_each", [1, 4])
def test_responses_keep_a_label_at_the_stated_rate_and_hide_ties(labels_each: int) -> None:
    plan, owners = ResponsePlan("user_labels", 2.0), np.arange(200_000) // labels_each
    keep = 1 / (1 + math.exp(-2.0 / labels_each))
    for label, chance in ((0.0, 1 - keep), (0.5, 0.5), (1.0, keep)):
        responses = plan.release(np.full(len(owners), label), owners, rng())
        assert set(responses) == {0, 1}
        assert responses.mean() == pytest.approx(chance, abs=0.004)
        assert plan.debiased(responses, owners).mean() == pytest.approx(label, abs=0.015)


@search
@given(arrays(int, st.integers(1, 60), elements=st.integers(0, 5)), st.integers(1, 8))
def test_a_cap_keeps_as_many_rows_as_it_may_and_no_more(owners, most) -> None:
    rows = capped_rows(owners, most, rng())
    assert len(set(rows)) == len(rows)
    assert (np.bincount(owners[rows], minlength=6) == np.bincount(owners, minlength=6).clip(max=most)).all()
