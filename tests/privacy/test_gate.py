"""The gate: what it clips, the noise that it adds, and the rounds that it refuses."""

import math

import numpy as np
import pytest

from pdmbrl.privacy.contributions import Rows
from pdmbrl.privacy.events import Event
from pdmbrl.privacy.gate import Question
from pdmbrl.privacy.mechanisms import GaussianPlan
from tests.references import gate_of

EXACT, NOISY = GaussianPlan("exact", "user", 0.0, rounds=2), GaussianPlan("a_noisy", "user", 3.0, rounds=3)
ZEROS = [np.zeros((1, 4))]


def test_rows_are_clipped_and_those_not_finite_count_as_zero():
    rows = np.array([[0.3, 0.4], [-30, 40], [np.nan, 1], [np.inf, 0], [1e200, 0], [0, 0]])
    found = gate_of(EXACT, count=10).mean("exact", np.split(rows, 2), 1.0)
    np.testing.assert_allclose(10 * found, [0.3 - 0.6, 0.4 + 0.8])


@pytest.mark.parametrize(("rows", "columns"), [(3, 7), (7, 3)])
def test_clipped_second_moments_equal_a_loop_over_units(rows, columns):
    values = np.random.default_rng(0).normal(size=(20, rows, columns))
    values *= np.geomspace(0.1, 10, 20)[:, None, None]
    matrices = [unit.T @ unit / rows for unit in values[1:]]
    values[0, 0, 0] = np.nan
    expected = sum(matrix * min(1, 2 / np.linalg.norm(matrix)) for matrix in matrices)
    np.testing.assert_allclose(gate_of(EXACT).mean("exact", [values], 2.0), expected, atol=1e-7)


@pytest.mark.parametrize("size", [0.01, 1.0, 1e30, math.inf, math.nan])
def test_one_unit_moves_a_tally_by_at_most_its_bound(size):
    rng, gate = np.random.default_rng(0), gate_of(EXACT)
    units, bins, values = rng.integers(20, size=500), rng.integers(7, size=500), rng.normal(size=(500, 3))
    values[units == 4] *= size
    whole, without = (
        gate.tally("exact", units[k], bins[k], values[k], 7, 2.0) for k in (units >= 0, units != 4)
    )
    own = np.zeros((7, 3))
    np.add.at(own, bins[units == 4], np.nan_to_num(values[units == 4], posinf=0, neginf=0))
    assert np.linalg.norm(whole - without) == pytest.approx(min(2.0, np.linalg.norm(own)), rel=1e-6, abs=1e-9)


def test_means_and_empty_bins_get_the_stated_noise():
    gate, nobody = gate_of(NOISY, count=100), np.zeros(0, int)
    assert gate.tally("a_noisy", nobody, nobody, np.zeros((0, 2)), 5000, 2.0).std() == pytest.approx(
        6, rel=0.03
    )
    assert gate.mean("a_noisy", [np.zeros((1, 10_000))], 2.0).std() == pytest.approx(0.06, rel=0.03)
    assert (gate.tally_noise("a_noisy", 2.0), gate.mean_noise("a_noisy", 2.0)) == (6, 0.06)


def test_every_view_of_a_gate_takes_from_the_same_rounds():
    gate = gate_of(NOISY)
    views = (gate, "a_noisy"), (gate.within("a_"), "noisy"), (gate.over("coded"), "a_noisy")
    assert len({view.mean(name, ZEROS, 1.0)[0] for view, name in views}) == 3
    for view, name in views:
        with pytest.raises(ValueError, match="covers 3 rounds"):
            view.mean(name, ZEROS, 1.0)


def test_a_resumed_gate_goes_on_where_it_was_and_never_back():
    unbroken, resumed = gate_of(NOISY), gate_of(NOISY)
    answers = [unbroken.mean("a_noisy", ZEROS, 1.0) for _ in range(3)]
    resumed.resume({"a_noisy": 2})
    resumed.resume({"a_noisy": 1})
    np.testing.assert_array_equal(resumed.mean("a_noisy", ZEROS, 1.0), answers[2])
    with pytest.raises(ValueError, match="covers 3 rounds"):
        resumed.mean("a_noisy", ZEROS, 1.0)


def test_a_plan_for_a_sample_answers_for_a_sample_only():
    gate = gate_of(GaussianPlan("sampled", "user", 0.0, 0.1))
    with pytest.raises(ValueError, match="not all of them"):
        gate.mean("sampled", ZEROS, 1.0)
    ones = Question(lambda sampled, _: [Rows.of(np.ones((len(sampled), 1)))], 2.0, 100_000)
    assert gate.noised_sum("sampled", ones) == pytest.approx(10_000, rel=0.03)


@pytest.mark.parametrize(
    "ask",
    [
        lambda gate, event: gate.noised_count(event, 5),
        lambda gate, event: gate.responses(event, np.ones(3), np.arange(3)),
        lambda gate, event: gate.top(event, np.ones(3), 1.0),
        lambda gate, event: gate.above_threshold(event, np.ones(3)),
    ],
    ids=["count", "responses", "top", "above threshold"],
)
def test_the_other_mechanisms_run_out_too(ask):
    details = {"runs": 1, "picks": 1, "sensitivity": 1.0}
    gate, event = gate_of(), Event("once", "any", "user", epsilon=1.0, rho=1.0, details=details)
    ask(gate, event)
    with pytest.raises(ValueError, match="covers 1 rounds"):
        ask(gate, event)
