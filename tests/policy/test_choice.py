"""Which candidate a run releases, and what it says of that."""

import math
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import pdmbrl
from pdmbrl import UserError
from pdmbrl.config.recipe import PolicyRecipe
from pdmbrl.loading.releases import open_release
from pdmbrl.models.improvement import Improvement, check_advantages
from pdmbrl.models.parts import Part
from pdmbrl.models.policy import Policy
from pdmbrl.models.release import Findings
from pdmbrl.nets.mlp import EnsembleMLP
from pdmbrl.policy.agreement import agreement
from pdmbrl.policy.choice import Evidence, choose
from pdmbrl.policy.evaluation import Trials
from pdmbrl.policy.rewards import RewardScale
from pdmbrl.policy.support import support
from pdmbrl.tasks.schema import Column, Schema
from tests.made_effects import dosed, mixed, settings_of, train_on
from tests.releases import edit_tensors, stranger_copy
from tests.tiny_runs import TINY_POLICY, run_train

RECIPE = PolicyRecipe(1, "sac", (), 1, 1e-3, 1e-3, 0.8, 0.05, 2, choice="auto")
X = torch.tensor([[-0.9], [-0.6], [0.6], [0.9]])
TESTS = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """In its logs a dose gains `x` times its size. Its model has had one round, and knows nothing."""
    return train_on(tmp_path_factory.mktemp("choice") / "run", dosed(), "model.rounds=1")


def statement_of(run):
    return " ".join((run / "release" / "statement.txt").read_text().split())


def trials_in(release, choice="auto"):
    usual = support(release, torch.Generator().manual_seed(0))
    return Trials(release, replace(RECIPE, choice=choice), RewardScale(0.0, 1.0), usual, 0)


def chosen(
    run,
    formula,
    action_gain=2.0,
    choice="auto",
    learned_slope=50.0,
    has_advantages=True,
    spread=None,
    outlying=0.0,
):
    """With a model that pays by the `formula`. The learner gives the doses tanh(`learned_slope` x)."""
    release, calls = open_release(run), []
    error = {"columns": [0.1, 0.1], "column_noise": 0, "action_gain": action_gain, "action_gain_noise": 0}
    release.findings["advantages"].values["outlying"] = outlying
    if spread:
        release.findings["advantages"].tensors["spreads"].fill_(spread)
    findings = Findings({**release.findings, "model_error": Part(values=error)})
    release = replace(release, simulator=release.simulator.with_formula(formula), findings=findings)

    def learn():
        calls.append(actor := EnsembleMLP(1, (1, 2)))
        actor.weights[0] = learned_slope
        return [Policy(release.simulator.observations, release.simulator.actions, actor)]

    trials = trials_in(release, choice)
    evidence = Evidence.of(trials, findings["advantages"] if has_advantages else None)
    return *choose(trials, evidence, learn), len(calls)


@pytest.mark.parametrize("action_gain", [1.3, 2.0])
def test_a_rough_model_that_expects_a_loss_from_the_improvement_leaves_the_clone(run, action_gain):
    _, choice, learnings = chosen(run, "-x * dose", action_gain, learned_slope=-50.0)
    assert (choice.kind, choice.judge, learnings) == ("clone", "objection", 0)


@pytest.mark.parametrize(
    ("ends", "logged_length", "kind"),
    [
        ("by a function", 200, "clone"),
        ("by a function", 1000, "improved"),
        ("in an environment", 200, "clone"),
        ("in a table", 200, "improved"),
    ],
)
def test_the_logs_alone_do_not_move_a_policy_where_a_rule_cuts_most_steps_off(run, ends, logged_length, kind):
    release = open_release(run)
    evidence = Evidence.of(trials_in(release), release.findings["advantages"])
    error = {"columns": [0.1, 0.1], "column_noise": 0, "action_gain": 1.0, "action_gain_noise": 0}
    findings = Findings({"model_error": Part(values=error | {"logged_length": logged_length})})
    rule = {
        "by a function": {"ending": None, "termination_fn": lambda _, __, reached: reached[:, 0] > 9},
        "in an environment": {"start": None, "termination_chances": lambda reached: 0 * reached[:, 0]},
        "in a table": {"termination_chances": lambda reached: 0 * reached[:, 0]},
    }[ends]
    long = replace(release.simulating(horizon=1000, **rule), findings=findings)
    trials = replace(trials_in(release), release=long)
    _, choice = choose(replace(trials, usual=trials.usual._replace(skill=1.0)), evidence, list)
    assert (choice.kind, choice.judge) == (kind, "risk" if kind == "clone" else "logs")


def test_a_blind_model_that_reverses_the_logs_effects_is_not_relied_on(run):
    policy, choice, learnings = chosen(run, "-x * dose", 1.0, learned_slope=-50.0)
    assert (choice.kind, choice.judge, learnings) == ("improved", "logs", 0)
    assert choice.agreement < -0.9
    assert (policy(X) * X > 0).all()


def test_an_exact_model_overrules_a_regression_that_it_contradicts(run):
    _, choice, _ = chosen(run, "-x * dose", action_gain=10.0, learned_slope=-50.0)
    assert choice.agreement < -0.9
    assert (choice.kind, choice.judge) == ("learned", "model")


def test_the_improvement_is_shorter_where_the_model_sees_the_opposite(run):
    doubted, borne_out = (chosen(run, formula, 1.0)[0](X) for formula in ("-x * dose", "x * dose"))
    assert doubted.abs().mean() < 0.9 * borne_out.abs().mean()


def test_a_model_that_agrees_with_the_logs_judges_by_its_returns(run):
    _, choice, learnings = chosen(run, "x * dose", action_gain=4.0)
    kinds, returns = zip(*choice.model_returns, strict=True)
    assert (choice.kind, choice.judge, learnings) == ("learned", "model", 1)
    assert choice.agreement > 0.9
    assert kinds == ("clone", "improved", "improved", "learned")
    assert returns[0] < min(returns[1:-1]) < max(returns[1:-1]) < returns[-1]


def test_agreeing_with_the_logs_is_not_enough_for_a_model_that_knows_nothing_of_its_steps(run):
    _, choice, learnings = chosen(run, "x * dose", action_gain=1.0)
    assert choice.agreement > 0.9
    assert (choice.kind, choice.judge, learnings) == ("improved", "logs", 0)


@pytest.mark.parametrize(("action_gain", "kind"), [(1.7, "improved"), (100.0, "learned")])
def test_a_small_lead_counts_only_in_a_model_that_knows_its_steps(run, action_gain, kind):
    _, choice, _ = chosen(run, "x * dose", action_gain, learned_slope=0.85)
    assert choice.judge == "model"
    assert max(choice.model_returns, key=lambda each: each[1])[0] == "learned"
    assert choice.kind == kind


def test_a_learned_policy_that_does_worse_in_the_model_is_passed_over(run):
    _, choice, _ = chosen(run, "x * dose", learned_slope=-50.0)
    assert (choice.kind, choice.judge) == ("improved", "model")


@pytest.mark.parametrize(
    ("is_mixed", "logged_reward", "kind"),
    [(True, 5.0, "clone"), (True, -5.0, "learned"), (False, 5.0, "learned")],
)
def test_a_clone_picked_for_its_returns_gives_way_only_to_what_beats_the_logs(
    run, is_mixed, logged_reward, kind
):
    release = open_release(run)
    release = replace(
        release,
        simulator=release.simulator.with_formula("x * dose"),
        behaviour=replace(release.behaviour, is_mixed=is_mixed),
        findings=Findings({}),
    )
    (actor := EnsembleMLP(1, (1, 2))).weights[0] = 50.0
    learned = Policy(release.simulator.observations, release.simulator.actions, actor)
    trials = replace(trials_in(release), reward=RewardScale(logged_reward, 1.0))
    assert choose(trials, Evidence.of(trials, None), lambda: [learned])[1].kind == kind


def test_a_learned_policy_far_beyond_narrow_logs_is_no_candidate_whatever_the_model_says(run):
    _, choice, learnings = chosen(run, "x * dose", spread=0.05)
    assert (choice.kind, choice.judge, learnings) == ("improved", "model", 1)
    assert "learned" not in dict(choice.model_returns)


def test_rare_large_costs_that_the_model_cannot_see_count_against_a_learned_policy(run):
    _, choice, _ = chosen(run, "x * dose", outlying=1e3)
    returns = dict(choice.model_returns)
    assert (choice.kind, choice.judge) == ("improved", "model")
    assert returns["learned"] > returns["improved"]


@pytest.mark.parametrize(("action_gain", "kind"), [(1.2, "clone"), (20.0, "learned")])
def test_where_the_logs_show_nothing_only_an_exact_model_is_relied_on(run, action_gain, kind):
    _, choice, learnings = chosen(run, "x * dose", action_gain, has_advantages=False)
    assert (choice.kind, learnings) == (kind, kind == "learned")


@pytest.mark.parametrize("has_new_reward", [False, True])
@pytest.mark.parametrize(("logged_length", "judge"), [(None, "model"), (1500, "logs")])
def test_exact_steps_earn_no_trust_where_their_errors_add_up_to_a_fall(
    run, logged_length, judge, has_new_reward
):
    release = open_release(run).simulating(horizon=3000)
    error = {"columns": [0.1, 0.1], "column_noise": 0, "action_gain": 20.0, "action_gain_noise": 0}
    findings = Findings({"model_error": Part(values=error | {"logged_length": logged_length})})
    release = replace(release, behaviour=replace(release.behaviour, action_power=0.0), findings=findings)
    trials = trials_in(release)
    _, choice = choose(trials, Evidence.of(trials, None), list, has_new_reward)
    assert choice.judge == judge


@pytest.mark.parametrize(("action_power", "judge"), [(0.0, "logs"), (100.0, "model")])
def test_a_rougher_model_will_do_where_the_clone_has_no_skill_to_lose(run, action_power, judge):
    release = open_release(run).simulating(horizon=3000)
    error = {"columns": [0.1, 0.1], "column_noise": 0, "action_gain": 2.6, "action_gain_noise": 0}
    behaviour = replace(release.behaviour, action_power=action_power)
    release = replace(release, behaviour=behaviour, findings=Findings({"model_error": Part(values=error)}))
    trials = trials_in(release)
    _, choice = choose(trials, Evidence.of(trials, None), list)
    assert choice.judge == judge


@pytest.mark.parametrize("key", ["clone", "improved"])
def test_nothing_is_learned_where_the_key_asks_for_another_kind(run, key):
    _, choice, learnings = chosen(run, "x * dose", choice=key)
    assert (choice.kind, choice.judge, learnings) == (key, "key", 0)


def test_a_run_says_what_it_chose_and_its_release_alone_gives_the_same(run, tmp_path):
    settings, statement = settings_of(run), statement_of(run)
    assert (settings["chosen"], settings["falls_back_to_prior"]) == ("improved", False)
    assert "moved towards the actions that gained most in the logs" in statement
    assert "The world model did not choose it" in statement
    again = run_train(tmp_path / "again", f"from={stranger_copy(run, tmp_path / 'copy', True)}", *TINY_POLICY)
    assert settings_of(again.out)["choice"] == settings["choice"]
    assert torch.equal(pdmbrl.load_policy(again.out)(X), pdmbrl.load_policy(run)(X))


@pytest.mark.parametrize(
    ("key", "words"),
    [("clone", "an imitation"), ("improved", "moved towards"), ("learned", "learned in the world model")],
)
def test_the_key_decides_and_the_statement_says_so(run, tmp_path, key, words):
    again = run_train(tmp_path / "again", f"from={run}", f"policy.choice={key}", *TINY_POLICY).out
    settings, policy = settings_of(again), pdmbrl.load_policy(again)
    assert (settings["chosen"], settings["falls_back_to_prior"]) == (key, key == "clone")
    assert words in statement_of(again).partition("Which policy this is:")[2].partition(".")[0]
    assert "The run's settings asked for that" in statement_of(again)
    assert (policy.actor is not None) == (key == "learned")
    if key != "learned":
        assert ((policy(X).abs() > 0.15) == (key == "improved")).all()


def test_the_logs_effects_do_not_steer_a_policy_for_a_new_reward(run, tmp_path):
    keys = ("reward_formula=-dose", *TINY_POLICY, "policy.updates=400", "policy.rollouts=64")
    again = run_train(tmp_path / "again", f"from={run}", *keys).out
    choice = settings_of(again)["choice"]
    assert (choice["kind"], choice["judge"], choice["has_new_reward"]) == ("learned", "model", True)
    assert "improved" not in dict(choice["model_returns"])
    assert "a reward that the logs were not measured by" in statement_of(again)
    assert (pdmbrl.load_policy(again)(X) < 0).all()


def test_units_too_few_to_be_seen_leave_the_clone(tmp_path):
    run = train_on(tmp_path / "run", mixed(10), "privacy.epsilon=1")
    assert (settings_of(run)["chosen"], settings_of(run)["falls_back_to_prior"]) == ("clone", True)
    assert "the logs show no action to be better" in statement_of(run)
    assert torch.equal(pdmbrl.load_policy(run)(X), open_release(run).behaviour.actions(X))


@pytest.mark.parametrize(
    "old",
    [TESTS / "stages" / "stored" / "steadied", TESTS / "promises" / "e8c2dc2" / "runs" / "customers"],
    ids=["steadied", "advised"],
)
def test_an_earlier_releases_improved_clone_is_a_candidate(old, tmp_path):
    copy = stranger_copy(old, tmp_path / "copy", checksums=True)
    again = run_train(tmp_path / "again", f"from={copy}", *TINY_POLICY).out
    states = open_release(copy).simulator.reset(200, torch.Generator().manual_seed(0))
    assert settings_of(again)["chosen"] == "improved"
    assert torch.equal(pdmbrl.load_policy(again)(states), pdmbrl.load_policy(copy)(states))


@pytest.mark.parametrize(
    ("old", "tensor"),
    [("stages/stored/steadied", "steadying.reach"), ("promises/e8c2dc2/runs/customers", "effects.0.gains")],
)
def test_an_earlier_releases_damaged_improvement_is_refused_at_once(old, tensor, tmp_path):
    copy = stranger_copy(TESTS / old, tmp_path / "copy")
    edit_tensors(copy / "world_model.safetensors", lambda tensors, _: tensors.pop(tensor))
    with pytest.raises(UserError, match=r"copy.world_model\.safetensors is damaged"):
        run_train(tmp_path / "again", f"from={copy}", *TINY_POLICY)
    assert not (tmp_path / "again").exists()


def test_the_stated_discount_is_the_one_that_the_horizon_leaves(run, tmp_path):
    again = run_train(tmp_path / "again", f"from={run}", "policy.choice=learned", *TINY_POLICY).out
    settings = settings_of(again)
    assert settings["plan"]["policy.discount"]["value"] > settings["policy"]["discount"]
    assert settings["policy"]["discount"] == pytest.approx(1 - 1 / open_release(run).simulator.horizon)


def test_a_policy_whose_actions_are_no_numbers_is_not_released(run, tmp_path):
    def overflow(tensors, _):
        weights = tensors["behaviour.network.weights"]
        weights.copy_(3e38 * weights.sign())

    edit_tensors((copy := stranger_copy(run, tmp_path / "copy")) / "world_model.safetensors", overflow)
    with pytest.raises(UserError, match=r"not finite.*copy"):
        run_train(tmp_path / "again", f"from={copy}", "policy.choice=clone", "policy.anchor=1")
    assert not (tmp_path / "again" / "release" / "policy.safetensors").exists()


@pytest.mark.parametrize("scale", [1e-6, 1e12])
def test_advantages_open_in_any_unit_of_reward(tmp_path, scale):
    log = dosed()
    run = train_on(tmp_path / "run", log | {"reward": scale * log["reward"]}, "policy.choice=improved")
    assert settings_of(run)["chosen"] == "improved"
    assert (pdmbrl.load_policy(run)(X) * X > 0).all()


def test_advantages_for_more_choices_than_any_run_measures_are_refused():
    offer = Column(name="offer").with_values(range(257))
    schema = Schema(observations=(Column(name="x"),), actions=(offer,))
    tensors = Improvement(schema).state_dict()
    tensors["projection"] = torch.ones(len(tensors["effects"]), 1)
    part = Part(tensors, {"size": 1.0, "error": 0.1, "discount": 0.5, "evidence": 1.0})
    with pytest.raises(ValueError, match="256 choices"):
        check_advantages(schema, part)


def test_agreement_reads_only_as_many_features_as_it_can_afford(run):
    release = open_release(run)
    advantages = release.findings["advantages"]
    improvement = Improvement.of(release.simulator.schema, advantages)
    vast = advantages.tensors["projection"].repeat(1, 100_000)
    assert agreement(
        release.simulating(horizon=1), trials_in(release).usual, improvement, vast, 0.5, 0
    ) == pytest.approx(
        agreement(
            release.simulating(horizon=1), trials_in(release).usual, improvement, vast[:, :2048], 0.5, 0
        )
    )


def replaced(name, tensor):
    return lambda tensors, _: tensors.update({f"advantages.{name}": tensor})


def restated(**values):
    return lambda _, meta: meta["parts"]["advantages"].update(values)


DAMAGE = {
    "no effects": lambda tensors, _: tensors.pop("advantages.effects"),
    "no projection": lambda tensors, _: tensors.pop("advantages.projection"),
    "no summary": lambda _, meta: meta["parts"]["advantages"].clear(),
    "effects of another shape": replaced("effects", torch.ones(3)),
    "a vast projection": replaced("projection", torch.ones(3, 100_000)),
    "a rate that is no number": replaced("rates", torch.tensor([math.nan])),
    "a spread of zero": replaced("spreads", torch.zeros(1)),
    "effects that overflow": replaced("effects", torch.full((3, 1), 3e38)),
    "a projection that overflows": replaced("projection", torch.full((3, 3), 3e38)),
    "a size in words": restated(size="large"),
    "a discount above one": restated(discount=2.0),
}


@pytest.mark.parametrize("change", DAMAGE.values(), ids=DAMAGE)
def test_damaged_advantages_get_one_message_before_anything_is_written(run, tmp_path, change):
    copy = stranger_copy(run, tmp_path / "copy")
    edit_tensors(copy / "world_model.safetensors", change)
    with pytest.raises(UserError, match=r"copy.world_model\.safetensors is damaged"):
        run_train(tmp_path / "again", f"from={copy}", *TINY_POLICY)
    assert not (tmp_path / "again").exists()
