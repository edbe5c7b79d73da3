"""The recipes of the first release, where they differ from today's.

A run that began with them must finish with them, and a world model with no measured error needs this policy.
"""

from dataclasses import replace

from pdmbrl.config.recipe import ExactRecipe, NetworkRecipe, PolicyRecipe, WorldRecipe
from pdmbrl.methods import shared
from pdmbrl.methods.bc import Cloning
from pdmbrl.methods.method import Method
from pdmbrl.methods.mopo import Mopo, quick_sac
from pdmbrl.methods.private import Private, smallest_networks
from pdmbrl.methods.problem import USUAL_HORIZON, Cohort, Problem


class FirstPrivate(Private):
    measures_error = False

    def model_can_help(self, problem: Problem) -> bool:
        return True

    def measures_effects(self, problem: Problem) -> bool:
        return False

    def world_recipe(self, problem: Problem, cohort: Cohort) -> WorldRecipe:
        model, prior = smallest_networks(cohort) if problem.is_small else _large_networks(problem, cohort)
        return WorldRecipe(shared.statistics_share(problem, cohort), shared.WHITENING_SHARE, model, prior)

    def policy_recipe(self, problem: Problem, algorithm: str | None) -> PolicyRecipe:
        if (algorithm or ("sac" if problem.is_small else "ppo")) == "ppo":
            return _residual_ppo(problem)
        return replace(shared.sac_from_scratch(problem), anchor=0.0 if problem.is_small else 10.0)


class FirstCloning(Cloning):
    def world_recipe(self, problem: Problem, cohort: Cohort) -> WorldRecipe:
        prior = shared.clone(cohort, shared.NETWORKS_SHARE)
        return replace(super().world_recipe(problem, cohort), prior=prior)


class FirstMopo(Mopo):
    def default_ensemble(self, problem: Problem) -> ExactRecipe:
        return ExactRecipe(rounds=4_000 if problem.is_small else 8_000)

    def policy_recipe(self, problem: Problem, algorithm: str | None) -> PolicyRecipe:
        if problem.is_small or problem.may_terminate:
            return quick_sac(problem)
        recipe = replace(quick_sac(problem), rollout_length=12, rollouts=1000, rollout_steps=12)
        return replace(recipe, updates=60_000, return_steps=3, penalty_weight=0.15, reward_limit=3.0)


def _large_networks(problem: Problem, cohort: Cohort) -> tuple[NetworkRecipe, NetworkRecipe]:
    model = NetworkRecipe(
        share=0.27 if problem.may_terminate else 0.2,
        hidden=(64, 64),
        members=3,
        rounds=300,
        sampling_rate=cohort.sampling_rate(200),
        batch_size=192,
        optimiser="natural",
        learning_rate=0.15,
        weight_decay=0.02,
    )
    return model, shared.clone(cohort, share=round(shared.NETWORKS_SHARE - model.share, 2))


def _residual_ppo(problem: Problem) -> PolicyRecipe:
    recipe = PolicyRecipe(
        algorithm="ppo",
        updates=3200,
        batch_size=2048,
        rollouts=1024,
        rollout_steps=32,
        rollout_length=min(500, problem.horizon or USUAL_HORIZON),
        hidden=(64, 64),
        actor_learning_rate=1e-3,
        critic_learning_rate=3e-3,
        penalty="deviation",
        penalty_weight=0.5,
        penalty_units="relative",
        halt=3.0,
        anchor=round(min(10.0, max(0.5, 25 * problem.model_error**2)), 1),
        ceiling=0.0,
        model_noise=0.4,
    )
    if problem.random_behaviour:
        return replace(recipe, updates=6400, anchor=0.05, ceiling=None, model_noise=0.3, exploration=0.3)
    if not problem.may_terminate:
        return replace(recipe, anchor=10.0, model_noise=0.5, ceiling=0.5)
    return replace(recipe, discount=0.995)


METHODS: dict[str, Method] = {method.name: method for method in (FirstPrivate(), FirstCloning(), FirstMopo())}
