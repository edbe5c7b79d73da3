"""How the recipes follow the measured error and the amount of data."""

from dataclasses import replace
from itertools import pairwise

import pytest

from pdmbrl.config.recipe import NetworkRecipe
from pdmbrl.config.train import PolicyConfig
from pdmbrl.methods import method_named
from pdmbrl.methods.problem import Cohort, Problem
from pdmbrl.methods.recipes import policy_recipe
from pdmbrl.models.model_error import ModelError

PRIVATE, CLONING = method_named("private"), method_named("bc")
LARGE = Problem(
    17, 6, has_reward=True, has_env=True, knows_termination=True, may_terminate=False, horizon=1000
)
SMALL = replace(LARGE, observation_dim=3, action_dim=1)


def measured(problem: Problem, error: float, gain: float = 2.0, noise: float = 0.0) -> Problem:
    found = ModelError(columns=[error] * 4, column_noise=noise, action_gain=gain, action_gain_noise=0.0)
    return replace(problem, measured_error=found)


def weights(network: NetworkRecipe) -> int:
    return sum(a * b for a, b in pairwise((23, *network.hidden, 36)))


@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
@pytest.mark.parametrize("may_terminate", [False, True])
def test_a_worse_model_is_trusted_less(algorithm: str, may_terminate: bool) -> None:
    problem = replace(LARGE, may_terminate=may_terminate)
    recipes = [PRIVATE.policy_recipe(measured(problem, e), algorithm) for e in (0, 0.03, 0.1, 0.2, 0.5, 1e6)]
    for key, sign in (("anchor", 1), ("penalty_weight", 1), ("model_noise", 1), ("rollout_length", -1)):
        values = [sign * getattr(recipe, key) for recipe in recipes]
        assert values == sorted(values), key
        assert values[0] < values[-1], key
    assert all(recipe.ceiling is None and recipe.anchor > 0 for recipe in recipes)


@pytest.mark.parametrize("error", [0.045, 0.055, 0.062])
def test_a_bolder_search_is_held_by_a_higher_penalty_and_keeps_its_noise(error: float) -> None:
    bold, timid = (PRIVATE.policy_recipe(measured(LARGE, each), None) for each in (error, 0.07))
    assert bold.updates > timid.updates
    assert bold.penalty_weight > timid.penalty_weight
    assert bold.model_noise / error == pytest.approx(timid.model_noise / 0.07, rel=0.03)


def test_short_episodes_are_not_drawn_from_as_often_as_long_ones() -> None:
    short, long = (PRIVATE.world_recipe(replace(LARGE, horizon=n), Cohort(1000, 8.0)) for n in (200, 1000))
    assert short.model.batch_size < 1000 <= long.model.batch_size


def test_on_random_logs_a_worse_model_shortens_the_policys_foresight() -> None:
    problem = replace(LARGE, random_behaviour=True)
    better, worse = (PRIVATE.policy_recipe(measured(problem, error), None) for error in (0.05, 0.2))
    assert worse.discount < better.discount < 0.99
    assert worse.rollout_length < better.rollout_length


def test_random_logs_get_sac_unless_keys_were_given_for_ppo() -> None:
    problem = measured(replace(LARGE, random_behaviour=True), 0.1)
    settings = PolicyConfig(), PolicyConfig(exploration=0.4), PolicyConfig(algorithm="sac", updates=10)
    assert [policy_recipe(PRIVATE, problem, each).algorithm for each in settings] == ["sac", "ppo", "sac"]


@pytest.mark.parametrize(
    ("problem", "helps"),
    [
        (measured(LARGE, 0.1), True),
        (measured(LARGE, 0.2), False),
        (measured(replace(LARGE, may_terminate=True), 0.2), True),
        (measured(replace(LARGE, may_terminate=True), 0.5), False),
        (measured(replace(LARGE, may_terminate=True, length_ratio=0.2), 0.1), False),
        (measured(replace(LARGE, may_terminate=True, is_steadied=True), 0.1), False),
        (measured(replace(LARGE, may_terminate=True, is_steadied=True), 0.02), True),
        (measured(LARGE, 0.1, gain=1.0), False),
        (measured(replace(LARGE, random_behaviour=True), 0.2), True),
        (measured(replace(LARGE, random_behaviour=True), 0.5), False),
        (measured(SMALL, 0.5, gain=1.0), True),
        (measured(SMALL, 0.9, gain=1.0), False),
        (measured(SMALL, 0.9), True),
        (measured(SMALL, 0.9, gain=1.0, noise=1.0), True),
    ],
)
def test_when_the_model_is_of_no_help(problem: Problem, helps: bool) -> None:
    assert PRIVATE.model_can_help(problem) is helps


@pytest.mark.parametrize("problem", [SMALL, LARGE], ids=["small", "large"])
def test_more_units_buy_larger_samples_more_rounds_and_more_weights(problem: Problem) -> None:
    counts = (1_000, 3_000, 10_000)
    recipes = [PRIVATE.world_recipe(problem, Cohort(count, 8.0)).model for count in counts]
    clones = [CLONING.world_recipe(problem, Cohort(count, 8.0)).prior for count in counts]
    for networks in (recipes, clones):
        sizes = [(n.sampling_rate * c, n.rounds, weights(n)) for n, c in zip(networks, counts, strict=True)]
        for fewer, more in pairwise(sizes):
            assert all(a < b for a, b in zip(fewer, more, strict=True)), sizes


@pytest.mark.parametrize("epsilon", [0.01, 1.0, 8.0, float("inf")])
@pytest.mark.parametrize("count", [1.0, 1e3, 1e7])
@pytest.mark.parametrize("has_public", [False, True])
def test_no_cohort_asks_for_unbounded_work(count: float, epsilon: float, has_public: bool) -> None:
    model = PRIVATE.world_recipe(replace(LARGE, has_public=has_public), Cohort(count, epsilon)).model
    assert weights(model) * model.rounds * model.sampling_rate * count * model.batch_size < 4e12
    assert model.share > 0


def test_the_dynamics_get_most_of_the_budget_until_the_prior_would_starve() -> None:
    rich, poor = (PRIVATE.world_recipe(LARGE, Cohort(1000, epsilon)) for epsilon in (8.0, 1.0))
    assert rich.model.share > 0.5
    assert poor.prior.share > 0.9 * CLONING.world_recipe(LARGE, Cohort(1000, 1.0)).prior.share
