"""A reward that cannot work is refused before the charge, and one that fails in places does not end a run."""

import pytest
import torch

import pdmbrl
from pdmbrl.common.folders import home
from pdmbrl.loading.releases import open_release
from pdmbrl.models.known_rewards import check_formula
from pdmbrl.models.spaces import Spaces
from pdmbrl.policy.rewards import shun_undefined_steps
from pdmbrl.tasks.schema import Column, Schema
from tests.made_tables import CUSTOMER_KEYS, customer_rows, write_rows
from tests.tiny_runs import TINY_SIZES, run_train, train_tiny

NAMES = "abcdefghijkl"
SCHEMA = Schema(
    observations=(*(Column(name=name) for name in NAMES), Column(name="stage").with_values([1, 2, 3])),
    actions=(Column(name="dose").with_values([0, 5, 10]), Column(name="power")),
)
SPACES = Spaces(len(SCHEMA.observations), (0.0, -1.0), (10.0, 1.0), columns=SCHEMA)


def is_charged():
    return any(
        "train" in path.read_text() or "private in" in path.read_text() for path in home().rglob("*.json")
    )


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        *((text, "not finite at any") for text in ("1/0", "0/0", "a/0", "a/(b-b)", "a % 0", "exp(1000)")),
        *(
            (text, "not finite at any")
            for text in ("log(-1)", "sqrt(-1-a**2)", "log(a)+log(-a)", "log(stage-3)")
        ),
        ("a + log(dose)", "where dose is 0"),
        ("a / (dose - 5)", "where dose is 5"),
        ("sqrt(power)", "where power is -1"),
    ],
)
def test_a_formula_that_cannot_work_is_refused(formula, cause):
    with pytest.raises(pdmbrl.UserError, match=cause):
        check_formula(formula, SPACES, None)


@pytest.mark.parametrize(
    "formula",
    [
        *("log(a)", "1 / power", "log(next.a - 90000)", "sqrt(a - 36.5) + sqrt(37 - a)", "log(a - dose)"),
        *("where(dose > 0, log(dose), 0)", "where(a > 0, 1, -1/0)", "log(a) + log(1 - a) + log(b - 90)"),
        " + ".join(f"log({name})" for name in NAMES),
    ],
)
def test_a_formula_that_works_somewhere_is_taken(formula):
    check_formula(formula, SPACES, None)
    assert not is_charged()


@pytest.mark.parametrize("formula", ["1/0", "log(obs_0 - 2)"])
def test_a_refused_formula_costs_nothing(tmp_path, formula):
    with pytest.raises(pdmbrl.UserError, match="not finite"):
        train_tiny(tmp_path / "run", f"reward_formula='{formula}'")
    assert not is_charged()
    assert not (tmp_path / "run").exists()


def test_arithmetic_on_names_that_are_yet_to_be_selected_costs_nothing(tmp_path):
    path = write_rows(tmp_path / "log.csv", customer_rows(300))
    with pytest.raises(pdmbrl.UserError, match="arithmetic on names"):
        run_train(tmp_path / "run", f"dataset={path}", *CUSTOMER_KEYS, *TINY_SIZES, "reward_formula=2*plan")
    assert not is_charged()


def test_a_function_that_is_never_finite_costs_nothing(tmp_path):
    path = write_rows(
        tmp_path / "log.csv", [["episode", "obs", "action"], *([n // 5, n, 0.5] for n in range(50))]
    )
    config = pdmbrl.TrainConfig(dataset=str(path), action_low=0, action_high=1, out=str(tmp_path / "run"))
    with pytest.raises(pdmbrl.UserError, match="reward_fn is not finite"):
        pdmbrl.train(config, reward_fn=lambda observations, *_: observations[:, 0] / 0)
    assert not is_charged()


def test_an_estimate_refuses_such_a_formula_too(tiny_run, tmp_path):
    config = pdmbrl.EstimateConfig(
        tiny_run, dataset="demo-30", reward_formula="1/0", out=tmp_path / "estimate"
    )
    with pytest.raises(pdmbrl.UserError, match="not finite"):
        pdmbrl.estimate(config)
    assert not (tmp_path / "estimate").exists()


def test_where_a_formula_is_undefined_a_run_goes_on_and_finds_nothing_to_gain(tmp_path, capsys):
    run = train_tiny(tmp_path / "run", "reward_formula='log(obs_0)'", "policy.choice=learned").out
    assert is_charged()
    assert "not finite at" in capsys.readouterr().err
    assert (run / "release" / "policy.safetensors").exists()
    world = shun_undefined_steps(open_release(run), 0).simulator
    states = torch.tensor([[-0.6, 0.8, 0.0], [0.01, 1.0, 0.0]])
    undefined, poor = world.formula(states, torch.zeros(2, 1), states)
    assert undefined < poor == pytest.approx(-4.605, abs=1e-3)
