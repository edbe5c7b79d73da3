"""Estimates beside the returns that the made-up rules really give."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

import pdmbrl
from pdmbrl.estimates.findings import Finding, with_replay
from pdmbrl.estimates.logged import measure_logs
from pdmbrl.estimates.means import Mean
from pdmbrl.estimates.queries import requests
from pdmbrl.migrations.estimates import noise_multipliers
from pdmbrl.models.policy import Policy
from pdmbrl.nets.sequential import SequentialNetwork
from pdmbrl.privacy.budget import Budget
from pdmbrl.privacy.gate import Gate
from pdmbrl.privacy.randomness import Randomness
from pdmbrl.runs.folder import RunFolder
from pdmbrl.stages.shared.records import Records
from pdmbrl.tasks.schema import Schema
from tests.estimates.conftest import QUICK
from tests.made_tables import BEST_OFFERS, LOGGED_CHANCES, OFFERS, PLANS, TANK_KEYS, tank_rows, write_rows
from tests.tiny_runs import TINY_POLICY, run_train

# Under another home these runs are a stranger's, so their keys are not taken up.
TANKS = {"episode": "tank", "step": "time"}
PRIVACY = pdmbrl.TrainPrivacyConfig(epsilon=8, noise_seed=1)


def judged(runs, dataset, out, **keys):
    return pdmbrl.estimate(pdmbrl.EstimateConfig(runs, str(dataset), PRIVACY, out=out, **keys))


def always(offer, run, out):
    """A copy of the release, whose policy makes this offer to everyone."""
    template = pdmbrl.load_policy(run)
    scores = torch.nn.Linear(template.schema.state_width, len(OFFERS)).requires_grad_(False)
    scores.weight.zero_()
    scores.bias.copy_(torch.eye(len(OFFERS))[OFFERS.index(offer)])
    policy = Policy(template.observations, template.actions, SequentialNetwork(torch.nn.Sequential(scores)))
    shutil.copytree(run / "release", out / "release")
    RunFolder.open(out).publish_tensors("policy.safetensors", policy.state_dict(), policy.description())
    return out


def renewals(run):
    seen = {"plan": np.repeat(PLANS, 200), "usage": np.tile(np.random.default_rng(0).normal(50, 10, 200), 3)}
    offers = np.concatenate(
        [pdmbrl.load_policy(run).predict(seen | {"paperless": flag})[0][:, 0] for flag in (0, 1)]
    )
    suits = offers == np.array([BEST_OFFERS[plan] for plan in np.tile(seen["plan"], 2)])
    return np.where(offers == "gift", 1.0, 0.3 + 0.4 * suits).mean()


def test_discrete_policies_are_judged_together(customers_run, logs, tmp_path):
    others = [always(offer, customers_run, tmp_path / offer) for offer in ("call", "gift")]
    runs, logged = (customers_run, *others), 0.3 + 0.4 * sum(LOGGED_CHANCES[:3]) / 3 + 0.7 * LOGGED_CHANCES[3]
    keys = {"episode": "customer", "step": "month"}
    result = judged(runs, logs / "customers-1.csv", tmp_path / "out", columns=keys)
    good, same, unseen = result.runs
    assert [each.verdict for each in result.runs] == ["better", "undecided", "undecided"]
    for run, found in zip(runs[:2], (good, same), strict=True):
        assert found.low < renewals(run) < found.high
        assert found.logged_low < logged < found.logged_high
    assert same.gain_high - same.gain_low < 0.4
    assert unseen.beyond_logs > 0.5 > good.beyond_logs
    assert (unseen.estimate, unseen.gain, unseen.high) == (None, None, np.inf)
    assert "These logs cannot judge it" in " ".join(result.statement.split())
    assert (result.estimate, result.verdict) == (good.estimate, "better")


def tank_return(run):
    rng, policy, total = np.random.default_rng(0), pdmbrl.load_policy(run), 0.0
    level, inflow, hour = rng.normal(5, 1, 4000), rng.normal(0.5, 0.2, 4000), rng.integers(24, size=4000)
    for step in range(24):
        pump = policy.predict({"level": level, "hour": (hour + step) % 24, "inflow": inflow})[0][:, 0]
        total -= np.abs(level - 5).mean()
        level, inflow = level + inflow - pump, 0.5 + 0.7 * (inflow - 0.5) + rng.normal(0, 0.14, 4000)
    return total


@pytest.mark.parametrize("verdict", ["better", "worse"])
def test_a_replay_holds_the_return_of_a_good_policy_and_an_untrained_one(tanks_run, logs, tmp_path, verdict):
    run, untrained = tanks_run, ("policy.choice=learned", "policy.anchor=0", "policy.updates=1")
    if verdict == "worse":
        run = run_train(tmp_path / "run", f"from={tanks_run}", *untrained).out
    result, real = judged(run, logs / "tanks-1.csv", tmp_path / "out", columns=TANKS), tank_return(run)
    logged = -sum(abs(row[2] - 5) for row in tank_rows(900, 24, 1)[1:]) / 900
    assert (result.runs[0].estimator, result.verdict) == ("replay", verdict)
    assert (real > logged) == (verdict == "better")
    assert result.low < real < result.high
    assert result.logged == pytest.approx(logged, rel=0.15)


def test_the_order_of_a_files_columns_changes_nothing(tanks_run, logs, tmp_path):
    usual = judged(tanks_run, logs / "tanks-1.csv", tmp_path / "usual", columns=TANKS)
    turned = write_rows(tmp_path / "turned.csv", [row[::-1] for row in tank_rows(900, 24, 1)])
    assert (
        judged(tanks_run, turned, tmp_path / "turned", columns=TANKS | {"obs": "inflow,hour,level"}).runs
        == usual.runs
    )


def test_a_model_that_learned_another_reward_is_not_asked(tmp_path):
    """The run is paid for pumping little, and the user asks about pumping much."""
    keys = (*TANK_KEYS, "columns.reward=reward", *QUICK, *TINY_POLICY)
    run = run_train(
        tmp_path / "run", f"dataset={write_rows(tmp_path / 'a.csv', tank_rows(300, 24))}", *keys
    ).out
    header, *rows = tank_rows(600, 24, 1)
    later = write_rows(tmp_path / "b.csv", [[*header, "pumped"], *([*row, row[5]] for row in rows)])
    result = judged(run, later, tmp_path / "out", columns={"reward": "pumped"}, population="later")
    (found,) = result.runs
    assert found.logged_low < sum(row[5] for row in rows) / 600 < found.logged_high
    assert found.basis != "model"
    assert "The reward is the column pumped." in found.reasons


def test_a_column_that_the_user_names_comes_before_the_runs_formula(tanks_run, logs, tmp_path):
    (found,) = judged(
        tanks_run, logs / "tanks-1.csv", tmp_path / "out", columns=TANKS | {"reward": "reward"}
    ).runs
    assert found.logged == pytest.approx(sum(row[6] for row in tank_rows(900, 24, 1)[1:]) / 900, rel=0.05)


SCORES = {
    "an outcome that most share": (lambda rng, count: 1.0 * (rng.random(count) < 0.85), 0.85),
    "far from zero": (lambda rng, count: rng.normal(5e4, 300, count), 5e4),
    "a long tail": (lambda rng, count: rng.lognormal(0, 1, count), np.exp(0.5)),
    "rare and large": (lambda rng, count: (rng.random(count) < 0.02) * rng.uniform(30, 500, count), 5.3),
}


@pytest.mark.parametrize("kind", SCORES)
@pytest.mark.parametrize("episodes", [1, 3])
def test_the_interval_for_a_mean_holds_as_often_as_it_says(kind, episodes):
    (draw, truth), rng, held, widths = SCORES[kind], np.random.default_rng(0), 0, []
    plans = Budget(3.0, 1e-5, "user").divide(requests([Schema.of_numbers(1, 1)], 2500, 3.0))
    for seed in range(100):
        owners = np.repeat(np.arange(2500), rng.integers(1, episodes + 1, 2500))
        rewards, zeros, ends = draw(rng, len(owners)), np.zeros((len(owners), 1), np.float32), owners >= 0
        data = pdmbrl.Trajectories(zeros, zeros, None, zeros, ~ends, ends, np.arange(len(owners) + 1), owners)
        found = measure_logs(
            Records(data), rewards, None, Gate(None, plans, 2500, Randomness(seed)).within("estimate_")
        ).mean
        widths.append((1.645 * found.error + found.clipping) / rewards.std())
        held += abs(found.value - truth) < widths[-1] * rewards.std()
    assert held >= 83
    assert np.median(widths) < 0.3


def test_an_earlier_plan_is_spent_exactly():
    events = [
        {"name": "count", "epsilon": 0.02},
        {"name": "dynamics", "rounds": 900, "noise_multiplier": 1.0},
        {"name": "estimate_search", "rounds": 4, "noise_multiplier": 10.0},
        {"name": "estimate_means", "rounds": 1, "noise_multiplier": 5.0},
    ]
    assert noise_multipliers(events, [(3.0, 6), (1.0, 8)]) == pytest.approx([10.0, 20.0])


def test_a_model_that_sees_a_gain_where_real_returns_fall_decides_nothing():
    found = {"replayed": Mean(5.0, 0.1), "strayed": Mean(0.0, 0.01)}
    no_figure = Finding("weights", Mean(-3.0, 0.1), 1.0, 0.0, True, doubt="states")
    trusted, gainsaid = (
        with_replay(replace(no_figure, slopes_down=falls), found, 5.0, 0.0, 1.645) for falls in (False, True)
    )
    assert trusted.interval(1.645)[0] > 0 >= gainsaid.interval(1.645)[0]
