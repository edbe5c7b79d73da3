"""The part of the dynamics' budget that may go to steadying the prior. See `world.steadying`."""

from dataclasses import replace

from pdmbrl.config.recipe import NetworkRecipe, SteadyingRecipe, WorldRecipe
from pdmbrl.methods.problem import Cohort, Problem

# Of the prior's share, which follows the noise as this one must.
_RISK_PART, _SLOPE_PART, _VOTES_PART = 0.08, 0.18, 0.02
_LEAST_MODEL_SHARE = 0.1


def with_steadying(recipe: WorldRecipe, problem: Problem, cohort: Cohort) -> WorldRecipe:
    """Where the task may have falls that a continuous action can put off, and there is budget to spare."""
    may_fall = problem.may_terminate and problem.columns.outcome is None
    follows_prior = not (problem.is_small or problem.is_discrete or problem.has_formula)
    if not (may_fall and follows_prior and problem.has_reward and recipe.model and recipe.prior):
        return recipe
    shares = [round(part * recipe.prior.share, 3) for part in (_RISK_PART, _SLOPE_PART, _VOTES_PART)]
    if (left := round(recipe.model.share - sum(shares), 3)) < _LEAST_MODEL_SHARE:
        return recipe
    risk = NetworkRecipe(
        shares[0], (32, 32), 120, cohort.sampling_rate(150), 128, optimiser="natural", learning_rate=0.1
    )
    slope = replace(risk, share=shares[1], hidden=(16, 16), batch_size=256, learning_rate=0.07)
    return replace(
        recipe, model=replace(recipe.model, share=left), steadying=SteadyingRecipe(risk, slope, shares[2])
    )
