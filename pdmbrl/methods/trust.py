"""How far a policy relies on a world model, given the error that the run measured."""

from dataclasses import replace

from pdmbrl.config.recipe import PolicyRecipe
from pdmbrl.methods import shared
from pdmbrl.methods.problem import USUAL_HORIZON, Problem

# Errors are in spreads of what is predicted. The values below were tuned at the usual one.
_USUAL_ERROR, _LEAST_ERROR = 0.1, 0.01
# Past these, a correction to the prior is as likely to harm as to help.
# A model of discrete actions must beat their counted effects, and any other only a rough prior.
_CLEAR_ACTION_GAIN, _ANY_ACTION_GAIN = 1.3, 1.02
_LARGEST_ERROR, _LEAST_ACTION_GAIN = 0.125, 1.1
# To avert a fall, a coarser model will do.
_LARGEST_ERROR_WHERE_IT_MAY_FALL = 0.3
# But only a fine one does that better than the logs' own evidence.
_LARGEST_ERROR_BESIDE_STEADYING = 0.04
# Their prior does nothing, which is better than what a policy learns in a coarser model.
_LARGEST_ERROR_ON_RANDOM_LOGS = 0.25
# Where the prior falls much sooner than the logs did, a policy would learn to avert falls that are not real.
_LEAST_LENGTH_RATIO = 0.5
# A small task of physics is learned far better than this.
_ERROR_OF_CHANCE = 0.12
# Predicting no change at all is off by about 0.8.
_ERROR_OF_A_GUESS = 0.7
# A fall can be set in motion long before it happens, and a small mistake is enough.
_FALL_FACTOR = 4
# Random logs never hold an action for long, so the model cannot know what that does.
_PERSISTENCE_WEIGHT = 20.0
_LEAST_ANCHOR, _COARSEST_FOR_BOLDNESS = 0.02, 0.7


def model_can_help(problem: Problem) -> bool:
    if (error := problem.measured_error) is None:
        return True
    if problem.is_discrete:
        # Chance can make the error large, but the model must at least see what an action does.
        return error.action_gain > (
            _LEAST_ACTION_GAIN if problem.columns.continuous_actions else _CLEAR_ACTION_GAIN
        )
    if problem.random_behaviour and not problem.is_small:
        return error.mean < _LARGEST_ERROR_ON_RANDOM_LOGS
    if problem.is_small:
        # The prior is no policy worth having, so it takes a model that is clearly of no use.
        return error.mean - 2 * error.mean_noise < _ERROR_OF_A_GUESS or error.action_gain > _ANY_ACTION_GAIN
    if problem.length_ratio < _LEAST_LENGTH_RATIO:
        return False
    largest = _LARGEST_ERROR_WHERE_IT_MAY_FALL if problem.may_terminate else _LARGEST_ERROR
    largest = _LARGEST_ERROR_BESIDE_STEADYING if problem.is_steadied else largest
    return error.mean + 2 * error.mean_noise < largest and error.action_gain > _LEAST_ACTION_GAIN


def sac(problem: Problem) -> PolicyRecipe:
    recipe, coarseness = shared.sac_from_scratch(problem), _coarseness(problem)
    if problem.is_small:
        if problem.has_env and (problem.horizon or USUAL_HORIZON) <= shared.SHORT_HORIZON:
            # Short episodes of physics leave little noise for larger batches to average out.
            recipe = replace(recipe, batch_size=64, rollouts=1024, rollout_steps=20)
        # An anchor keeps the prior, which rules out the discrete actions that the logs hardly show.
        recipe = replace(recipe, anchor=0.1 * problem.is_discrete)
        recipe = replace(recipe, rollout_length=min(recipe.rollout_length, _longest_rollout(coarseness)))
        return replace(
            recipe, penalty_weight=round(recipe.penalty_weight * min(max(1, coarseness / 2), 4), 2)
        )
    # Most states of a large task lie off the data, so SAC too must stay near the prior.
    ppo = residual_ppo(problem)
    return replace(
        recipe,
        updates=2 * recipe.updates if problem.random_behaviour else recipe.updates,
        # SAC weighs it against returns, where PPO weighs it against standardised advantages.
        anchor=ppo.anchor if problem.random_behaviour else round(25 * ppo.anchor, 1),
        discount=ppo.discount,
        penalty=ppo.penalty,
        penalty_weight=ppo.penalty_weight,
        penalty_units=ppo.penalty_units,
        halt=ppo.halt,
        model_noise=ppo.model_noise,
        rollout_length=ppo.rollout_length,
        wandered_starts=ppo.wandered_starts,
        persistence_weight=_PERSISTENCE_WEIGHT * problem.random_behaviour,
    )


def is_mostly_chance(problem: Problem) -> bool:
    """Whether a small task's steps are so random that SAC's critics cannot resolve what an action does."""
    error = problem.measured_error
    if problem.has_env or problem.is_discrete or problem.slowness is None or error is None:
        return False
    return problem.is_small and error.mean - 2 * error.mean_noise > _ERROR_OF_CHANCE


def ppo_from_scratch(problem: Problem) -> PolicyRecipe:
    """For a task that `is_mostly_chance`. Its error is no sign of ignorance, and its model draws its own
    noise.
    """
    # Looking much further ahead than the columns take to move only adds noise.
    foresight = round(_within(50, 15 * (problem.slowness or 1), 200))
    return replace(
        residual_ppo(problem),
        updates=9600,
        actor_learning_rate=3e-3,
        exploration=0.3,
        discount=round(1 - 1 / foresight, 3),
        rollout_length=min(problem.horizon or USUAL_HORIZON, 2 * foresight),
        anchor=0.0,
        # A learned reward may be wrong away from the logs, where a formula is not.
        penalty_weight=0.01 if problem.has_formula else 0.05,
        halt=12.0 if problem.has_formula else 6.0,
        model_noise=0.3,
        wandered_starts=0.0,
        persistence_weight=0.0,
    )


def residual_ppo(problem: Problem) -> PolicyRecipe:
    coarseness, caution = _coarseness(problem), _FALL_FACTOR if problem.may_terminate else 1
    recipe = PolicyRecipe(
        algorithm="ppo",
        # Model steps are cheap, and a small residual needs large batches to stand out.
        updates=3200,
        batch_size=2048,
        rollouts=1024,
        rollout_steps=32,
        rollout_length=min(problem.horizon or USUAL_HORIZON, _longest_rollout(coarseness)),
        hidden=(64, 64),
        actor_learning_rate=1e-3,
        critic_learning_rate=3e-3,
        discount=0.995 if problem.may_terminate else 0.99,
        # Relative to the prior's own uncertainty, so that one weight suits every task.
        penalty="deviation",
        penalty_units="relative",
        penalty_weight=round(_within(0.5, coarseness, 1.0) * (0.5 if problem.may_terminate else 1.5), 2),
        halt=3.0,
        # Past the usual error, what a policy can gain from the model's faults rises steeply.
        anchor=round(_within(_LEAST_ANCHOR, 1.4 * max(coarseness**1.5, coarseness**4), 10.0), 2),
        model_noise=round(_within(0.1, 0.2 * coarseness * caution**0.5, 0.5), 2),
    )
    if problem.is_discrete:
        # The logs' own chances already hold it to what they support.
        return replace(recipe, anchor=min(recipe.anchor, 1.0), halt=0.0 if problem.is_small else recipe.halt)
    if (problem.may_terminate or problem.is_small) and not problem.random_behaviour:
        return recipe
    # Over many steps a small bias of the model adds up to states that do not exist. So the policy starts
    # where the prior goes, and looks only a short way ahead.
    foresight = round(_within(10, 25 * caution / coarseness, 100))
    recipe = replace(
        recipe,
        discount=round(1 - 1 / foresight, 3),
        rollout_length=min(recipe.rollout_length, 2 * foresight),
        wandered_starts=0.5,
    )
    if not problem.random_behaviour:
        return _bolder(recipe, coarseness)
    # No prior is worth keeping to.
    penalty_weight = round(recipe.penalty_weight / 10, 2)
    recipe = replace(recipe, updates=6400, anchor=0.005, exploration=0.3, penalty_weight=penalty_weight)
    if not problem.is_explored:
        return replace(recipe, persistence_weight=_PERSISTENCE_WEIGHT)
    # The model holds far beyond the logs, but roughly, as the simulator does.
    return replace(recipe, actor_learning_rate=3e-3, halt=6.0, model_noise=max(recipe.model_noise, 0.3))


def exploring_ppo(problem: Problem) -> PolicyRecipe:
    """Bolder than the final policy will be, since the simulator corrects whatever fault it finds."""
    recipe = residual_ppo(replace(problem, random_behaviour=True, is_explored=True))
    return replace(
        recipe,
        updates=3200,
        discount=max(recipe.discount, 0.97),
        rollout_length=max(recipe.rollout_length, min(100, problem.horizon or USUAL_HORIZON)),
        penalty_weight=round(recipe.penalty_weight / 3, 2),
        halt=5.0,
    )


def _bolder(recipe: PolicyRecipe, coarseness: float) -> PolicyRecipe:
    """A fine model repays a search to the end, over fewer steps. In a coarser one that finds its faults."""
    boldness = _within(0.0, (_COARSEST_FOR_BOLDNESS - coarseness) / 0.15, 1.0)
    # A model hides how near to toppling a gait is, unless noise pushes it there.
    noise = max(recipe.model_noise, min(0.5, 0.6 * coarseness))
    recipe = replace(recipe, model_noise=round(noise, 2))
    if not boldness:
        return recipe
    foresight = round((1 - 0.45 * boldness) / (1 - recipe.discount))
    # The further the search goes, the more it must keep to where the model is sure.
    wary_penalty = max(recipe.penalty_weight, min(1.5, 3 * coarseness))
    return replace(
        recipe,
        penalty_weight=round(boldness * wary_penalty + (1 - boldness) * recipe.penalty_weight, 2),
        updates=32 * round(recipe.updates * (1 + boldness) / 32),
        actor_learning_rate=round(recipe.actor_learning_rate * (1 + 3 * boldness), 4),
        exploration=round(recipe.exploration * (1 - 0.5 * boldness), 2),
        anchor=max(_LEAST_ANCHOR, round(recipe.anchor * (1 - 0.6 * boldness), 2)),
        discount=round(1 - 1 / foresight, 3),
        rollout_length=min(recipe.rollout_length, round(1.6 * foresight)),
    )


def _coarseness(problem: Problem) -> float:
    """The measured error as a multiple of the usual one, which stands in until a model is released."""
    error = problem.measured_error
    return 1.0 if error is None else max(_LEAST_ERROR, error.mean + error.mean_noise) / _USUAL_ERROR


def _longest_rollout(coarseness: float) -> int:
    return 10 * round(_within(10, 60 / coarseness, 50))


def _within(low: float, value: float, high: float) -> float:
    return min(high, max(low, value))
