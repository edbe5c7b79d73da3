"""Estimates beside the returns that the made-up rules really give."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import pdmbrl
from pdmbrl.estimates import judging, means, stress
from pdmbrl.estimates.assessment import Allowance, Queries
from pdmbrl.estimates.scorecard import Scorecard
from pdmbrl.models.loading import open_simulator
from pdmbrl.models.world import Step
from pdmbrl.privacy.budget import Budget
from pdmbrl.privacy.randomness import Randomness
from pdmbrl.runs.folder import RunFolder
from pdmbrl.world.survey import Mechanisms
from tests.made_tables import BEST_OFFERS, LOGGED_CHANCES, OFFERS, PLANS, tank_rows, write_rows

# Under another home these runs are a stranger's, so their keys are not taken up.
TANKS = {"episode": "tank", "step": "time"}
PRIVACY = pdmbrl.TrainPrivacyConfig(epsilon=3, noise_seed=1)


def judged(runs, dataset, out, **keys):
    return pdmbrl.estimate(pdmbrl.EstimateConfig(runs, str(dataset), PRIVACY, out=out, **keys))


def changed(run, out, change):
    shutil.copytree(run / "release", out / "release")
    change(policy := pdmbrl.load_policy(run))
    RunFolder.open(out).publish_tensors("policy.safetensors", policy.state_dict(), policy.description())
    return out


def always(offer):
    return lambda policy: policy.advice.scores.copy_(1000 * torch.eye(4)[OFFERS.index(offer)])


def renewals(run):
    seen = {"plan": np.repeat(PLANS, 200), "usage": np.tile(np.random.default_rng(0).normal(50, 10, 200), 3)}
    offers = np.concatenate(
        [pdmbrl.load_policy(run).predict(seen | {"paperless": flag})[0][:, 0] for flag in (0, 1)]
    )
    suits = offers == np.array([BEST_OFFERS[plan] for plan in np.tile(seen["plan"], 2)])
    return np.where(offers == "gift", 1.0, 0.3 + 0.4 * suits).mean()


def test_discrete_policies_are_judged_together(customers_run, logs, tmp_path):
    others = [changed(customers_run, tmp_path / offer, always(offer)) for offer in ("call", "gift")]
    runs, logged = (customers_run, *others), 0.3 + 0.4 * sum(LOGGED_CHANCES[:3]) / 3 + 0.7 * LOGGED_CHANCES[3]
    keys = {"episode": "customer", "step": "month"}
    result = judged(runs, logs / "customers-1.csv", tmp_path / "out", columns=keys)
    good, same, unseen = result.runs
    assert [each.verdict for each in result.runs] == ["better", "undecided", "undecided"]
    for run, found in zip(runs[:2], (good, same), strict=True):
        assert found.low < renewals(run) < found.high
        assert found.logged_low < logged < found.logged_high
    assert same.gain_high - same.gain_low < 0.3
    assert unseen.beyond_logs > 0.5 > good.beyond_logs
    assert "goes beyond the logs" in " ".join(result.statement.split())
    assert (result.estimate, result.verdict) == (good.estimate, "better")


def tank_return(run):
    rng, policy, total = np.random.default_rng(0), pdmbrl.load_policy(run), 0.0
    level, inflow, hour = rng.normal(5, 1, 4000), rng.normal(0.5, 0.2, 4000), rng.integers(24, size=4000)
    for step in range(24):
        pump = policy.predict({"level": level, "hour": (hour + step) % 24, "inflow": inflow})[0][:, 0]
        total -= np.abs(level - 5).mean()
        level, inflow = level + inflow - pump, 0.5 + 0.7 * (inflow - 0.5) + rng.normal(0, 0.14, 4000)
    return total


def test_a_replay_holds_the_return_of_a_policy_that_does_little(tanks_run, logs, tmp_path):
    result = judged(tanks_run, logs / "tanks-1.csv", tmp_path / "out", columns=TANKS)
    logged = -sum(abs(row[2] - 5) for row in tank_rows(300, 24, 1)[1:]) / 300
    assert (result.runs[0].estimator, result.verdict) == ("replay", "worse")
    assert result.low < tank_return(tanks_run) < result.high
    assert result.logged == pytest.approx(logged, rel=0.15)


def test_the_order_of_a_files_columns_changes_nothing(tanks_run, logs, tmp_path):
    usual = judged(tanks_run, logs / "tanks-1.csv", tmp_path / "usual", columns=TANKS)
    turned = write_rows(tmp_path / "turned.csv", [row[::-1] for row in tank_rows(300, 24, 1)])
    assert (
        judged(tanks_run, turned, tmp_path / "turned", columns=TANKS | {"obs": "inflow,hour,level"}).runs
        == usual.runs
    )


def test_a_lost_episode_is_credited_with_its_recent_rewards():
    card, ends = Scorecard(torch.tensor([50, 50, 50])), torch.tensor([False, False, True])
    while len(playing := card.playing):
        # The model's rewards for the second episode turn to nonsense, but only once it has been given up.
        rewards = torch.where((playing == 1) & (card.time > 10), 1e6, 2.0)
        card.add(Step(None, rewards, ends[playing] & (card.time == 4), None, None), 1 + 99.0 * (playing == 1))
    assert card.returns.tolist() == pytest.approx([100, 100, 10])
    assert (card.lost_steps > 0).tolist() == [False, True, False]


SCORES = {
    "an outcome that most share": (lambda rng, count: 1.0 * (rng.random(count) < 0.85), 0.85),
    "far from the guess": (lambda rng, count: rng.normal(5e4, 300, count), 5e4),
    "a long tail": (lambda rng, count: rng.lognormal(0, 1, count), np.exp(0.5)),
}


@pytest.mark.parametrize("kind", SCORES)
@pytest.mark.parametrize("episodes", [1, 3])
def test_the_interval_for_a_mean_holds_as_often_as_it_says(kind, episodes):
    (draw, truth), rng, held, widths = SCORES[kind], np.random.default_rng(0), 0, []
    plans = Budget(3.0, 1e-5, "user").divide(means.requests())
    for seed in range(100):
        units = np.repeat(np.arange(1500), rng.integers(1, episodes + 1, 1500))
        scores = draw(rng, len(units))
        queries = Queries(Mechanisms(plans, 1500, Randomness(seed)))
        found = means.private_means(scores[:, None], units, np.zeros(1), np.ones(1), queries)
        widths.append((1.645 * found.errors[0] + found.clipping[0]) / scores.std())
        held += abs(found.values[0] - truth) < widths[-1] * scores.std()
    assert held >= 83
    assert np.median(widths) < 0.4


@pytest.mark.parametrize(("logged_length", "decides"), [(24, True), (200, False)])
def test_a_model_that_misjudges_the_logged_lengths_decides_nothing(tanks_run, logged_length, decides):
    world = open_simulator(tanks_run)
    world.error = world.error.model_copy(update={"logged_length": logged_length})
    sizes = stress.Sizes(torch.full((3,), 0.1), 1.0, 0.1, 0.3, 24)
    with torch.no_grad():
        allowance = stress.stress_test(world, pdmbrl.load_policy(tanks_run), sizes, 24)[0]
    assert allowance.can_decide == decides


@pytest.mark.parametrize(("gain", "verdict"), [(50.0, "better"), (-50.0, "worse")])
def test_an_estimator_that_cannot_decide_gives_no_verdict_at_any_level(gain, verdict):
    small = np.full(2, 0.1)
    found = SimpleNamespace(values=np.array([10.0, gain]), errors=small, sum_errors=small, clipping=small)
    case = judging.Case("run", "0" * 64, None, SimpleNamespace(name="replay"))
    sure, unsure = (
        judging._judgement(case, Allowance(1.0, 1.0, 0.1, 0.0, can_decide), found, 1, quantile=0.1)
        for can_decide in (True, False)
    )
    assert (sure.verdict, unsure.verdict) == (verdict, "undecided")
    assert unsure.low <= unsure.logged <= unsure.high
