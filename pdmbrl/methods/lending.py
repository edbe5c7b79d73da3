"""The dynamics' rounds that may go to the prior, on logs where no model of this budget would be used."""

from dataclasses import replace

from pdmbrl.config.recipe import NetworkRecipe, SelectingRecipe, SteadyingRecipe, WorldRecipe
from pdmbrl.methods.growth import USUAL_SIGNAL
from pdmbrl.methods.problem import Cohort, Problem

_LEAST_MODEL_SHARE, _STEADYING_VOTES, _SELECTING_VOTES = 0.25, 0.01, 0.02
_RISK = NetworkRecipe(0.0, (32, 32), 60, 0.0, 128, optimiser="natural", learning_rate=0.15)
_SLOPE = replace(_RISK, hidden=(16, 16), rounds=120, batch_size=256, learning_rate=0.07)
# With more signal, a model of mixed logs is fine enough to learn in, and selecting borrows nothing.
_MOST_SIGNAL_FOR_BORROWING = 1.5 * USUAL_SIGNAL
_SELECTING_PART = 0.8


def with_lending(recipe: WorldRecipe, problem: Problem, cohort: Cohort) -> WorldRecipe:
    """With `world.selecting`, and with `world.steadying` where episodes may end in a fall."""
    model, prior = recipe.model, recipe.prior
    follows_prior = not (problem.is_small or problem.is_discrete or problem.has_formula)
    has_step_rewards = problem.has_reward and problem.columns.outcome is None
    if not (model and prior and follows_prior and has_step_rewards) or model.share < _LEAST_MODEL_SHARE:
        return recipe
    share = model.share
    if problem.may_terminate:
        share -= _STEADYING_VOTES
        recipe = replace(recipe, steadying=SteadyingRecipe(_RISK, _SLOPE, _STEADYING_VOTES))
    if prior.keep == 1 and not prior.local_epochs:
        share -= _SELECTING_VOTES
        borrows = cohort.signal_to_noise <= _MOST_SIGNAL_FOR_BORROWING
        rounds = round(_SELECTING_PART * model.rounds) * borrows
        network = replace(prior, share=0.0, sampling_rate=0.0, rounds=rounds)
        recipe = replace(recipe, selecting=SelectingRecipe(network, _SELECTING_VOTES))
    return replace(recipe, model=replace(model, share=round(share, 2)))
