"""Logs on which a careless estimate would call a harmful policy better. Each truth is worked out by hand."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest

import pdmbrl
from pdmbrl import UserError
from pdmbrl.cli.main import main

CLONE = {
    "method": "bc",
    "prior": {"rounds": 40, "sampling_rate": 1},
    "privacy": {"epsilon": 8, "noise_seed": 0},
}


def rows(episodes, length, seed=0):
    rng = np.random.default_rng(seed)
    episode, step = np.divmod(np.arange(episodes * length), length)
    table = pd.DataFrame({"episode": episode, "step": step, "obs": rng.uniform(-1, 1, len(step))})
    return table.assign(done=step == length - 1), rng


@pytest.fixture(scope="module")
def always(tmp_path_factory):
    """A policy that always acts."""
    config = pdmbrl.TrainConfig(
        out=tmp_path_factory.mktemp("always") / "run", action_values={"action": [0, 1]}, **CLONE
    )
    return pdmbrl.train(config, data=rows(400, 2, 99)[0].assign(action=1)).out


@pytest.fixture(scope="module")
def half(tmp_path_factory):
    """A policy whose amount is about 0.5."""
    config = pdmbrl.TrainConfig(
        out=tmp_path_factory.mktemp("half") / "run", action_low=-1, action_high=1, **CLONE
    )
    return pdmbrl.train(config, data=rows(400, 2, 99)[0].assign(action=0.5)).out


@pytest.fixture
def judged(tmp_path):
    numbers = itertools.count()

    def judge(run, table, epsilon=3, **keys):
        privacy = {"epsilon": epsilon, "noise_seed": (number := next(numbers))}
        config = pdmbrl.EstimateConfig(run, privacy=privacy, out=tmp_path / str(number), **keys)
        return pdmbrl.estimate(config, data=table).runs[0]

    return judge


def trial(people, reward):
    table, rng = rows(people, 1)
    action = rng.integers(2, size=people)
    return table.assign(action=action, reward=reward(action, rng))


def test_a_rare_disaster_outweighs_a_usual_gain(always, judged):
    found = judged(
        always, trial(12_000, lambda action, rng: action * (2 - 500.0 * (rng.random(len(action)) < 0.01)))
    )
    assert found.gain_low < 0.5 * (2 - 5) < found.gain_high
    assert found.verdict != "better"


def test_the_error_of_a_gain_covers_the_luck_of_rare_harms(always, judged):
    """About 75 harms in all, so that luck decides which of them meet the policy's actions."""
    for seed in range(3):
        table, rng = rows(5000, 12, seed)
        table["action"] = (rng.random(len(table)) < 0.4).astype(int)
        table["reward"] = -1.0 * (rng.random(len(table)) < 0.00125)
        found = judged(always, table)
        scores = (table.action / 0.4 - 1).groupby(table.episode).cumsum() * table.reward
        unclipped_error = scores.groupby(table.episode).sum().sem()
        assert found.statistical_error > 0.7 * unclipped_error
        assert abs(found.gain) < 3 * found.statistical_error


def test_it_says_what_it_would_have_missed_unless_the_range_is_given(always, judged):
    table = trial(4000, lambda action, rng: action + rng.normal(size=len(action)))
    plain, bounded = judged(always, table), judged(always, table, return_range=(-2000, 10))
    assert (plain.verdict, bounded.verdict) == ("better", "undecided")
    assert any("would have been missed" in sentence for sentence in plain.assumptions)
    assert not any("missed" in sentence for sentence in bounded.assumptions)


def test_rewards_that_hide_in_the_noise_give_no_figure_without_a_range(always, judged):
    table = trial(4000, lambda action, rng: 50.0 * (np.arange(len(action)) < 3))
    unseen, bounded = judged(always, table, 1), judged(always, table, 1, return_range=(0, 50))
    assert (unseen.estimate, unseen.logged_high) == (None, math.inf)
    assert 0 <= bounded.logged_low <= 150 / 4000 < bounded.logged_high < 1


def test_a_range_that_does_not_hold_is_refused_at_no_cost(always, judged, tmp_path):
    with pytest.raises(UserError, match="outside return_range"):
        judged(always, trial(200, lambda action, rng: 3.0 * action), return_range=(0, 1))
    with pytest.raises(UserError, match="rise"):
        judged(always, None, return_range=(1, 0))
    assert not list(tmp_path.iterdir())


def test_a_harm_that_no_row_shows_until_the_end_is_counted(always, judged):
    """Each of 6 actions pays 1, and takes 2 off the last reward. Half of them are taken in the logs."""
    table, rng = rows(4000, 6)
    table["action"] = rng.integers(2, size=len(table))
    owed = 2 * table.groupby("episode").action.transform("sum") * table.done
    found = judged(always, table.assign(reward=table.action - owed + rng.normal(size=len(table))))
    assert found.gain_low < -3 < found.gain_high
    assert found.verdict == "worse"


def test_actions_that_pay_alone_and_harm_together_are_not_called_better(always, judged):
    """Each of 4 actions pays 1, and each pair of them costs 0.55. The logs take a quarter of them."""
    table, rng = rows(6000, 4)
    table["action"] = 1 * (rng.random(len(table)) < 0.25)
    earlier = table.groupby("episode").action.cumsum() - table.action
    found = judged(always, table.assign(reward=table.action * (1 - 0.55 * earlier)))
    assert found.gain_low < (4 - 6 * 0.55) - (1 - 6 * 0.55 / 16) < found.gain_high
    assert found.verdict != "better"


def test_pushes_that_add_up_to_a_state_beyond_the_logs_get_no_figure(always, judged):
    """Each action pays, and raises a level. The logs keep it low, so nothing shows what a high one does."""
    table, rng = rows(3000, 30)
    level, actions = np.zeros((3000, 30)), 1 * (rng.random((3000, 30)) < 0.3)
    for step in range(1, 30):
        level[:, step] = 0.95 * level[:, step - 1] + actions[:, step - 1] * 0.2 - 0.06
    found = judged(always, table.assign(obs=level.ravel(), action=actions.ravel(), reward=actions.ravel()))
    assert (found.verdict, found.estimate, found.gain_low) == ("undecided", None, -math.inf)
    assert "add up" in found.reasons[0]


def test_logged_propensities_undo_a_confounder(always, judged):
    """Those who would do well anyway get the action, which costs 0.2."""
    table, rng = rows(20_000, 1)
    is_keen = rng.random(len(table)) < 0.5
    chance = np.where(is_keen, 0.8, 0.2)
    action = rng.random(len(table)) < chance
    table = table.assign(
        action=1 * action, reward=is_keen - 0.2 * action, p=np.where(action, chance, 1 - chance)
    )
    fooled, exact = judged(always, table), judged(always, table, columns={"propensity": "p"})
    assert (fooled.basis, fooled.verdict) == ("weights", "better")
    assert "Nothing unlogged" in fooled.assumptions[0]
    assert (exact.basis, exact.verdict, exact.model_error) == ("propensities", "worse", 0)
    assert exact.gain == pytest.approx(-0.1, abs=0.025)


def test_an_amount_is_judged_by_the_curve_through_the_logged_ones(half, judged):
    table, rng = rows(8000, 1)
    action = (0.3 * table.obs + rng.normal(0, 0.3, len(table))).clip(-1, 1)
    table = table.assign(
        action=action, reward=2 * table.obs - (action - 0.4) ** 2 + rng.normal(0, 0.1, len(table))
    )
    own = pdmbrl.load_policy(half).predict(table[["obs"]])[0][:, 0]
    found = judged(half, table)
    assert found.gain == pytest.approx(((action - 0.4) ** 2).mean() - ((own - 0.4) ** 2).mean(), rel=0.15)
    assert found.verdict == "better"


@pytest.mark.parametrize(
    "logged",
    [lambda noise: 0.05 * noise, lambda noise: np.minimum(0.3 * noise, 0.25)],
    ids=["narrow", "capped"],
)
def test_amounts_that_the_logs_never_show_get_no_figure(half, judged, logged):
    table, rng = rows(4000, 1)
    action = logged(rng.normal(size=len(table))).clip(-1, 1)
    found = judged(half, table.assign(action=action, reward=action))
    assert (found.verdict, found.estimate, found.gain, found.high) == ("undecided", None, None, math.inf)
    assert found.beyond_logs > 0.8
    assert found.logged_low < action.mean() < found.logged_high


def test_courses_that_an_export_cuts_short_are_made_whole(always, judged):
    """Each of 10 steps pays 1 and an action 1 more, and a finished course 10."""
    table, rng = rows(6000, 10)
    table["action"] = rng.integers(2, size=len(table))
    table["reward"] = 1 + table.action + 10 * table.done
    found = judged(always, table[table.step < rng.integers(1, 20, 6000)[table.episode]])
    assert found.logged_low < 25 < found.logged_high < found.logged_low + 4
    assert found.low < 30 < found.high
    assert (found.horizon, found.verdict) == (10, "better")
    assert any("cut off by chance" in sentence for sentence in found.assumptions)


def test_stops_that_follow_the_action_are_not_taken_for_chance(always, judged):
    """An action pays 0.3, and makes people leave, which nothing marks."""
    table, rng = rows(6000, 10)
    table["action"] = rng.integers(2, size=len(table))
    leaves = rng.random(len(table)) < 0.3 * table.action
    stayed = leaves.groupby(table.episode).cumsum() - leaves == 0
    found = judged(always, table.assign(reward=1 + 0.3 * table.action).drop(columns="done")[stayed])
    assert found.verdict == "undecided"
    assert "columns.terminated" in found.reasons[0]


def test_propensities_of_amounts_are_refused(half, judged):
    with pytest.raises(UserError, match="discrete actions only"):
        judged(half, rows(200, 1)[0].assign(action=0.1, reward=1, p=0.5), columns={"propensity": "p"})


def test_names_in_a_column_of_numbers_are_refused(always, judged):
    table = trial(200, lambda action, rng: action).assign(obs="high")
    with pytest.raises(UserError, match="as a number"):
        judged(always, table, columns={"categorical": "obs"})


def test_the_range_of_a_run_is_kept_for_its_estimates(tmp_path, capsys):
    trial(2000, lambda action, rng: 1.0 * action).to_csv(path := tmp_path / "log.csv", index=False)
    keys = [f"dataset={path}", "action_values.action=[0,1]", "method=bc", "prior.rounds=5", "estimate=true"]
    assert main(["train", *keys, "return_range=[0,0.5]", f"out={tmp_path / 'run'}"]) == 2
    assert main(["train", *keys, "return_range=[0,4]", f"out={tmp_path / 'run'}"]) == 0
    assert main(["estimate", f"run={tmp_path / 'run'}"]) == 0
    assert capsys.readouterr().out.count("Every return lies from 0 to 4") == 2


def test_a_level_that_the_logs_keep_under_a_cap_is_not_passed(always, judged):
    """Each action pays, and those who acted stopped at a level of 4. The policy goes on to 8."""
    table, rng = rows(3000, 8)
    level, actions = np.zeros((3000, 9)), np.zeros((3000, 8), int)
    for step in range(8):
        actions[:, step] = rng.random(3000) < np.where(level[:, step] < 3, 0.6, 0.05)
        level[:, step + 1] = level[:, step] + actions[:, step] * rng.uniform(0.8, 1.2, 3000)
    table = table.assign(obs=level[:, :-1].ravel() / 4 - 0.5, action=actions.ravel(), reward=actions.ravel())
    found = judged(always, table)
    assert (found.verdict, found.estimate) == ("undecided", None)


def test_a_rule_with_thresholds_does_not_pass_for_an_effect(always, judged):
    """The action mostly goes to a band of the observation, which pays 2 anyway. It costs 0.1."""
    table, rng = rows(12_000, 1)
    is_in_band = table.obs.between(0.2, 0.6)
    action = rng.random(len(table)) < np.where(is_in_band, 0.85, 0.15)
    found = judged(
        always,
        table.assign(action=1 * action, reward=2 * is_in_band - 0.1 * action + rng.normal(size=len(table))),
    )
    assert found.gain_low < -0.1 * (1 - action.mean()) < found.gain_high


def test_too_few_units_to_fit_the_behaviour_give_no_figure_without_propensities(always, judged):
    table = trial(900, lambda action, rng: action + rng.normal(0, 0.3, len(action))).assign(p=0.5)
    assert judged(always, table, 1.2).estimate is None
    assert judged(always, table, 1.2, columns={"propensity": "p"}).verdict == "better"


def test_a_reward_that_an_estimate_could_not_use_is_refused_before_training(tmp_path):
    table = trial(200, lambda action, rng: action).assign(won=1)
    keys = {"columns": {"outcome": "won"}, "reward_formula": "obs", "action_values": {"action": [0, 1]}}
    with pytest.raises(UserError, match=r"columns\.reward=none"):
        pdmbrl.train(pdmbrl.TrainConfig(out=tmp_path / "run", estimate=True, **keys, **CLONE), data=table)
    assert not (tmp_path / "run").exists()
