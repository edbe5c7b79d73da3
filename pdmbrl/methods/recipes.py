"""A method's recipes, with the user's settings laid over them."""

import math
from dataclasses import replace
from typing import Any

from pdmbrl.config.limits import MOST_CORRELATED
from pdmbrl.config.recipe import NetworkRecipe, PolicyRecipe, WorldRecipe
from pdmbrl.config.train import (
    ModelConfig,
    NetworkConfig,
    PolicyConfig,
    PriorConfig,
    PublicConfig,
    StartConfig,
)
from pdmbrl.methods import shared
from pdmbrl.methods.columns import columns_recipe
from pdmbrl.methods.lending import with_lending
from pdmbrl.methods.method import Method
from pdmbrl.methods.problem import Cohort, Problem

_LEARNING_RATES = {"natural": 0.1, "adam": 0.02, "sgd": 1.0}
_ROLLOUT_VALUES, _BUFFER_VALUES = 1 << 24, 1 << 25


def chosen(group: Any) -> dict[str, Any]:
    """The settings of `group` that the user did not leave to the method."""
    return {name: value for name, value in vars(group).items() if value is not None}


def world_recipe(
    method: Method,
    problem: Problem,
    cohort: Cohort,
    model: ModelConfig,
    prior: PriorConfig,
    own_dynamics: bool = False,
    public: PublicConfig | None = None,
    start: StartConfig | None = None,
) -> WorldRecipe:
    recipe = method.world_recipe(problem, cohort)
    recipe = replace(
        recipe,
        model=recipe.model and _overridden(recipe.model, model, is_dense=not own_dynamics),
        prior=recipe.prior and _overridden(recipe.prior, prior),
        horizon=problem.horizon,
    )
    # Whoever chooses the dynamics, or what is learned in them, gets all of their rounds.
    if method.measures_error and not (chosen(model) or own_dynamics or problem.needs_model):
        recipe = with_lending(recipe, problem, cohort)
    if (pretraining := recipe.pretraining) and public:
        steps, updates = public.steps or pretraining.simulator_steps, public.updates or pretraining.updates
        recipe = replace(recipe, pretraining=replace(pretraining, simulator_steps=steps, updates=updates))
    if method.edition != 1:
        recipe = replace(
            recipe,
            columns=columns_recipe(
                problem, cohort, method.learns_dynamics, method.measures_effects(problem), method.edition != 2
            ),
        )
    if not method.learns_dynamics and (problem.has_env or method.edition == 1):
        return replace(recipe, horizon=problem.horizon or 0)
    if not method.learns_dynamics:
        # The episodes' length is then measured, so that no more rows are drawn from a unit than it has.
        return replace(recipe, samples=True)
    models = shared.with_first_episode_models if method.edition == 1 else _with_episode_models
    recipe = models(recipe, problem, cohort)
    return replace(recipe, start=recipe.start and replace(recipe.start, **chosen(start or StartConfig())))


def _with_episode_models(recipe: WorldRecipe, problem: Problem, cohort: Cohort) -> WorldRecipe:
    learns_endings = not problem.knows_termination or problem.columns.outcome is not None
    return replace(
        recipe,
        start=None if problem.has_env else shared.start_model(cohort),
        ending=shared.ending_model(cohort) if learns_endings else None,
        samples=not problem.has_env or bool(problem.columns.categories),
    )


def policy_recipe(method: Method, problem: Problem, policy: PolicyConfig) -> PolicyRecipe:
    algorithm: str | None = policy.algorithm
    if chosen(policy) and problem.random_behaviour:
        # The keys were meant for the learner that was due before the logs proved random.
        algorithm = method.policy_recipe(replace(problem, random_behaviour=False), algorithm).algorithm
    recipe = method.policy_recipe(problem, algorithm)
    recipe = replace(recipe if method.edition else _fitting_in_memory(recipe, problem), **chosen(policy))
    return replace(recipe, ceiling=None) if recipe.ceiling == math.inf else recipe


def _fitting_in_memory(recipe: PolicyRecipe, problem: Problem) -> PolicyRecipe:
    """The wider a step is, the fewer of them are held at once."""
    if (width := problem.columns.state_width + problem.columns.choice_dim) <= MOST_CORRELATED:
        return recipe
    rollouts = max(1, min(recipe.rollouts, _ROLLOUT_VALUES // (width * recipe.rollout_steps)))
    return replace(recipe, rollouts=rollouts, buffer_size=min(recipe.buffer_size, _BUFFER_VALUES // width))


def _overridden(recipe: NetworkRecipe, config: NetworkConfig, is_dense: bool = True) -> NetworkRecipe:
    # Natural steps need a dense network, and one gradient from each unit.
    unsuited = recipe.optimiser == "natural" and (config.local_epochs or not is_dense)
    optimiser = config.optimiser or ("adam" if unsuited else recipe.optimiser)
    if optimiser != recipe.optimiser:
        # A rate suits only its own optimiser.
        recipe = replace(recipe, optimiser=optimiser, learning_rate=_LEARNING_RATES[optimiser])
    if optimiser == "natural":
        recipe = replace(recipe, local_epochs=0)
    settings = chosen(config)
    if recipe.draws and (not is_dense or settings.get("draws") == 0):
        # Without draws, it takes several members to disagree.
        recipe = replace(recipe, members=3, draws=0)
    elif recipe.draws and settings.get("members", 1) * settings.get("snapshots", 1) > 1:
        recipe = replace(recipe, draws=0)
    recipe = replace(recipe, **settings)
    return recipe if is_dense else replace(recipe, hidden=(), draws=0, curvature="gaussian")
