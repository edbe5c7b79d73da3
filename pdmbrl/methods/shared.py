"""Parts of a recipe that several methods use."""

import math
from dataclasses import replace

from pdmbrl.config.recipe import NetworkRecipe, PolicyRecipe, WorldRecipe
from pdmbrl.methods.growth import grown, growth
from pdmbrl.methods.problem import USUAL_HORIZON, Cohort, Problem

WHITENING_SHARE = 0.04
# What the scalers and the whitening leave, where there are units enough.
NETWORKS_SHARE = 0.93
MODEL_BASED_KEYS = ("model.*", "start.*", "policy.*", "stage", "reward", "reward_formula", "task_size")
OWN_PARTS = ("dynamics", "learner", "reward_fn", "termination_fn")
SHORT_HORIZON = 300


def statistics_share(problem: Problem, cohort: Cohort) -> float:
    """As much as makes the votes on scales stand clear of their noise, within limits."""
    columns = 2 * problem.observation_dim + 1
    needed = 25_000 * columns / cohort.signal_to_noise**2
    return round(min(0.3, max(0.03, needed)), 2)


def clone(cohort: Cohort, share: float) -> NetworkRecipe:
    """A behaviour prior that is good enough to act."""
    return NetworkRecipe(
        share=share,
        hidden=(64, 64),
        rounds=500,
        sampling_rate=cohort.sampling_rate(150),
        # A unit's gradient is scaled to the clip norm, so more rows make it truer at no cost in epsilon.
        batch_size=512,
        optimiser="natural",
        learning_rate=0.12,
    )


def grown_clone(problem: Problem, cohort: Cohort, share: float) -> NetworkRecipe:
    """A `clone` that is larger where the signal allows."""
    factor = max(1.0, growth(cohort, share, NETWORKS_SHARE))
    return grown(
        clone(cohort, share), cohort, 150, factor, (problem.columns.state_width, problem.columns.choice_dim)
    )


def start_model(cohort: Cohort) -> NetworkRecipe:
    """A mixture over first states, where there is no environment to reset."""
    return NetworkRecipe(
        share=0.08,
        hidden=(),
        rounds=300,
        sampling_rate=cohort.sampling_rate(300),
        # A unit has one first state for each of its episodes.
        batch_size=2,
        learning_rate=0.05,
    )


def ending_model(cohort: Cohort) -> NetworkRecipe:
    """Where no rule says when an episode ends, or where its end has an outcome."""
    return NetworkRecipe(
        share=0.1,
        hidden=(32, 32),
        rounds=400,
        sampling_rate=cohort.sampling_rate(400),
        batch_size=32,
        learning_rate=0.02,
        # Scaling every update to one length would find the median episode's chances, and not the mean ones.
        normalise=False,
        clip_norm=2.0,
    )


def with_first_episode_models(recipe: WorldRecipe, problem: Problem, cohort: Cohort) -> WorldRecipe:
    """As the first edition of the recipes had them, for every method."""
    start = replace(
        start_model(cohort),
        rounds=600,
        sampling_rate=cohort.sampling_rate(500),
        batch_size=4,
        learning_rate=0.03,
    )
    termination = NetworkRecipe(0.1, (32, 32), 300, cohort.sampling_rate(250), 32, learning_rate=0.03)
    return replace(
        recipe,
        start=None if problem.has_env else start,
        termination=None if problem.knows_termination else termination,
    )


def sac_from_scratch(problem: Problem) -> PolicyRecipe:
    horizon = problem.horizon or USUAL_HORIZON
    # A long episode suggests short time steps, over which an action takes longer to show its worth.
    is_short = horizon <= SHORT_HORIZON
    return PolicyRecipe(
        updates=10_000 if problem.is_small and is_short else 40_000,
        # Smaller and quicker than the published SAC, to converge in so few updates.
        hidden=(128, 128),
        actor_learning_rate=1e-3,
        critic_learning_rate=1e-3,
        target_rate=0.01,
        discount=0.99 if is_short else 0.995,
        return_steps=min(8, max(3, horizon // 100)),
        penalty_weight=0.5,
        # Without noise the policy balances on the model's errors, and fails on the real thing.
        model_noise=1.0,
        # Learned start states are less sure than an environment's, so their rollouts are trusted less far.
        halt=8.0 if problem.has_env else 5.0,
        rollout_length=min(500, math.ceil(horizon * (0.5 if problem.has_env else 0.3))),
    )
