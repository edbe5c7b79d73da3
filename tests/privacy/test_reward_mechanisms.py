"""Searches of neighbouring datasets for a breach of each sensitivity, and measurements of the noise."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import softmax
from scipy.stats import norm

from pdmbrl.privacy.contributions import Rows
from pdmbrl.privacy.events import Event
from pdmbrl.privacy.gate import Gate, fidelity
from pdmbrl.privacy.mechanisms import GaussianPlan, NamesPlan
from pdmbrl.privacy.units import capped_rows
from pdmbrl.rewards.concentration import (
    SCORE_SENSITIVITY,
    WEIGHT_SENSITIVITY,
    ConcentratedMean,
    concentration_event,
    concentration_scores,
    inlier_weights,
)
from pdmbrl.rewards.means import CentredMean, ClippedMean
from tests.references import gate_of

PLAN, EXACT = (GaussianPlan("test", "user", noise, rounds=3) for noise in (2.0, 0.0))
TEST = concentration_event(5.0, 3)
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


def past_the_test(plan: GaussianPlan, count: float = 1.0) -> Gate:
    """AUP keeps its radius in all but the first of so few rounds."""
    gate = gate_of(plan, count=count)
    gate.resume({"test": 1})
    return gate


def change(build, crowd: np.ndarray, added: np.ndarray, centre=0.0) -> float:
    """Of what the gate adds its noise to, in the sensitivities that it is told."""
    sums = []

    class Heard(Gate):
        def noised_sum(self, name, question):
            sums.append((total := super().noised_sum(name, question)) / question.sensitivity)
            return total

    for rows in (crowd, np.vstack([crowd, added])):
        mean = build(Heard(**vars(past_the_test(EXACT))), "test", len(rows))
        mean.state.get("centre", np.zeros(2))[:] = centre
        with np.errstate(all="ignore"):
            mean.release(lambda sampled, _, rows=rows: Rows.of(rows[sampled]))
    return float(np.linalg.norm(sums[1] - sums[0]))


@search
@given(crowds(), arrays(float, st.tuples(st.integers(1, 5), st.just(2)), elements=values), radii)
def test_a_unit_moves_the_clipped_sum_by_at_most_one(crowd, rows, clip) -> None:
    assert change(lambda *asked: ClippedMean(*asked, clip, len(rows)), crowd, rows) <= 1


@search
@given(
    crowds(), arrays(float, 2, elements=values), arrays(float, 2, elements=radii), radii, st.floats(0.5, 0.95)
)
def test_a_unit_moves_the_centred_sum_and_vote_by_at_most_one(crowd, added, centre, radius, quantile) -> None:
    assert change(lambda *asked: CentredMean(*asked, 2, radius, quantile), crowd, added, centre) <= 1


@search
@given(crowds(), arrays(float, 2, elements=values), arrays(float, 2, elements=radii), radii)
def test_a_unit_moves_the_filtered_sum_by_at_most_one(crowd, added, centre, radius) -> None:
    assert change(lambda *asked: ConcentratedMean(*asked, 2, radius, TEST), crowd, added, centre) <= 1


def test_one_unit_can_move_the_filtered_sum_by_several_clips() -> None:
    """A majority on the edge of the ramp: the reason why clipping after the filter is not enough."""
    crowd = np.repeat([[10.0], [-10.0]], [200, 100], axis=0)
    moved = change(lambda *asked: ConcentratedMean(*asked, 1, 1.0, TEST), crowd, np.array([[-10.0]]))
    assert 2.5 < moved * WEIGHT_SENSITIVITY <= WEIGHT_SENSITIVITY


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
    crowd = np.vstack([0.01 * rng().normal(size=(950, 3)), np.full((50, 3), 5.0)])
    mean = ConcentratedMean(gate_of(EXACT, count=1000), "test", 1000, 3, 4.0, TEST)
    released, radius = mean.release(lambda sampled, _: Rows.of(crowd[sampled])), float(mean.state["radius"])
    assert 0.02 < radius < 0.06
    scales = np.minimum(1, radius / 2 / np.linalg.norm(crowd[:950], axis=1))
    assert released == pytest.approx(scales @ crowd[:950] / 1000, abs=1e-7)


def test_aups_test_does_not_show_who_is_in_the_rounds_sample() -> None:
    gate, samples = gate_of(GaussianPlan("test", "user", 1.0, 0.5, 3)), []

    def sample(sampled, _):
        samples.append(set(sampled))
        return Rows.of(np.zeros((len(sampled), 1)))

    ConcentratedMean(gate, "test", 2000, 1, 1.0, TEST).release(sample)
    assert len(set.intersection(*samples)) == pytest.approx(500, rel=0.12)


@search
@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 3))), st.lists(st.integers(0, 11), min_size=1))
def test_a_unit_moves_the_votes_for_names_by_at_most_one(mentions, added) -> None:
    def votes(rows: list[tuple[int, int]]) -> np.ndarray:
        names, owners = np.array([(0, 0), *rows]).T
        places, counted = gate_of(EXACT).noised_votes("test", names, owners, most=6)
        return np.bincount(places, counted, 12)

    assert np.linalg.norm(votes([*mentions, *((name, 4) for name in added)]) - votes(mentions)) <= 1 + 1e-9


def test_a_lone_name_gets_through_no_more_often_than_stated() -> None:
    lone = np.arange(20_000)
    passed = gate_of(PLAN).names("test", lone, lone, lone, 1, math.log(0.1))
    assert len(passed) / len(lone) == pytest.approx(0.1, abs=0.006)
    assert 2 * norm.sf((NamesPlan(PLAN, 2, -20).threshold - 1) / 2) == pytest.approx(math.exp(-20))


@pytest.mark.parametrize(
    ("build", "sensitivity"),
    [
        (lambda *asked: ClippedMean(*asked, clip=3.0), 3.0),
        (lambda *asked: CentredMean(*asked, 40_000, radius=3.0, quantile=0.5), 3.0 / math.sqrt(0.95)),
        (lambda *asked: ConcentratedMean(*asked, 40_000, 3.0, TEST), 7.5),
    ],
)
def test_an_empty_round_gets_the_stated_noise(build, sensitivity: float) -> None:
    mean = build(past_the_test(PLAN, 100), "test", 0)
    assert mean.deviation == pytest.approx(2.0 * sensitivity / 100)
    assert mean.release(lambda *_: Rows.of(np.zeros((0, 40_000)))).std() == pytest.approx(
        2.0 * sensitivity / 100, rel=0.015
    )


def test_above_threshold_has_the_textbook_noise() -> None:
    """P(score + Lap(4s) >= Lap(2s)), in closed form, for s = sensitivity / epsilon of one run."""
    gate, event, score = gate_of(), concentration_event(10_000, 0), 6.0
    event.details["runs"] = 10_000
    query, threshold = 8.0, 4.0
    fails = (query**2 * math.exp(-score / query) - threshold**2 * math.exp(-score / threshold)) / 96
    passed = np.mean([gate.above_threshold(event, np.array([score])) for _ in range(10_000)])
    assert passed == pytest.approx(1 - fails, abs=0.014)


def test_a_gumbel_pick_is_the_exponential_mechanism_that_rho_pays_for() -> None:
    event = Event("test", "gumbel_top_k", "comparison", rho=1250.0, details={"picks": 1, "runs": 10_000})
    gate, scores, epsilon = gate_of(), np.array([0, 3.0, 6]), math.sqrt(8 * 1250 / 10_000)
    picks = np.concatenate([gate.top(event, scores, 1.5) for _ in range(10_000)])
    assert np.bincount(picks) / len(picks) == pytest.approx(softmax(epsilon * scores / 3), abs=0.015)


@pytest.mark.parametrize("labels_each", [1, 4])
def test_responses_keep_a_label_at_the_stated_rate_and_hide_ties(labels_each: int) -> None:
    event, owners = (
        Event("labels", "randomized_response", "user_labels", epsilon=2.0),
        np.arange(200_000) // labels_each,
    )
    keep = 1 / (1 + math.exp(-2.0 / labels_each))
    for label, chance in ((0.0, 1 - keep), (0.5, 0.5), (1.0, keep)):
        responses = gate_of().responses(event, np.full(len(owners), label), owners)
        assert set(responses) == {0, 1}
        assert responses.mean() == pytest.approx(chance, abs=0.004)
        assert np.mean((responses - 0.5) / fidelity(event, owners)) == pytest.approx(label - 0.5, abs=0.015)


@search
@given(arrays(int, st.integers(1, 60), elements=st.integers(0, 5)), st.integers(1, 8))
def test_a_cap_keeps_as_many_rows_as_it_may_and_no_more(owners, most) -> None:
    rows = capped_rows(owners, most, rng())
    assert len(set(rows)) == len(rows)
    assert (np.bincount(owners[rows], minlength=6) == np.bincount(owners, minlength=6).clip(max=most)).all()
