"""The dynamics' rounds that may go to the prior, on logs where no model of this budget would be used."""

from dataclasses import replace

from pdmbrl.config.recipe import NetworkRecipe, SelectingRecipe, SteadyingRecipe, WorldRecipe
from pdmbrl.methods.growth import USUAL_SIGNAL
from pdmbrl.methods.problem import Cohort, Problem

_LEAST_MODEL_SHARE, _VOTES_SHARE = 0.25, 0.01
_RISK = NetworkRecipe(0.0, (32, 32), 60, 0.0, 128, optimiser="natural", learning_rate=0.15)
_SLOPE = replace(_RISK, hidden=(16, 16), rounds=120, batch_size=256, learning_rate=0.07)
# With more signal, or with pre-training, a model of mixed logs is fine enough to learn in.
_MOST_SIGNAL_FOR_SELECTING = 1.5 * USUAL_SIGNAL
_SELECTING_PART, _SELECTING_PACE = 0.65, 2 / 3


def with_lending(recipe: WorldRecipe, problem: Problem, cohort: Cohort) -> WorldRecipe:
    """With `world.steadying` where episodes may end in a fall, or else with `world.selecting`."""
    model, prior = recipe.model, recipe.prior
    follows_prior = not (problem.is_small or problem.is_discrete or problem.has_formula)
    has_step_rewards = problem.has_reward and problem.columns.outcome is None
    if not (model and prior and follows_prior and has_step_rewards) or model.share < _LEAST_MODEL_SHARE:
        return recipe
    lending = replace(recipe, model=replace(model, share=round(model.share - _VOTES_SHARE, 2)))
    if problem.may_terminate:
        return replace(lending, steadying=SteadyingRecipe(_RISK, _SLOPE, _VOTES_SHARE))
    if problem.has_public or prior.keep < 1 or cohort.signal_to_noise > _MOST_SIGNAL_FOR_SELECTING:
        return recipe
    rounds = round(_SELECTING_PART * model.rounds)
    rate = round(_SELECTING_PACE * prior.learning_rate, 6)
    network = replace(prior, share=0.0, sampling_rate=0.0, rounds=rounds, learning_rate=rate)
    return replace(lending, selecting=SelectingRecipe(network, _VOTES_SHARE))
