"""Where the clone may sort the units among several behaviours."""

from dataclasses import replace

from pdmbrl.config.recipe import SelectingRecipe, WorldRecipe
from pdmbrl.methods.problem import Cohort, Problem

_LEAST_MODEL_SHARE, _MIXTURE_SHARE = 0.25, 0.02


def with_lending(recipe: WorldRecipe, problem: Problem, cohort: Cohort) -> WorldRecipe:
    model, prior = recipe.model, recipe.prior
    follows_prior = not (problem.is_small or problem.is_discrete or problem.has_formula)
    has_step_rewards = problem.has_reward and problem.columns.outcome is None
    if not (model and prior and follows_prior and has_step_rewards) or model.share < _LEAST_MODEL_SHARE:
        return recipe
    selecting, share = SelectingRecipe(prior, _MIXTURE_SHARE), round(model.share - _MIXTURE_SHARE, 2)
    return replace(recipe, selecting=selecting, model=replace(model, share=share))
