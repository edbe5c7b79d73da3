"""Policies that show pre-training where in a public simulator a learned policy will go."""

from dataclasses import replace

from pdmbrl.common.compute import Compute
from pdmbrl.config.recipe import PolicyRecipe
from pdmbrl.models.policy import Policy
from pdmbrl.models.release import Release
from pdmbrl.policy.learners import learner_named
from pdmbrl.policy.rewards import reward_scale, shun_undefined_steps
from pdmbrl.policy.training import train_policy
from pdmbrl.runs.journal import Journal


def learn_explorer(
    compute: Compute, formula: str | None, release: Release, recipe: PolicyRecipe, journal: Journal, seed: int
) -> Policy:
    """In dynamics that have seen public steps alone."""
    world = release.simulator.with_formula(formula)
    release = shun_undefined_steps(replace(release, simulator=world), seed)
    learner, reward = learner_named(recipe.algorithm), reward_scale(release, seed)
    return train_policy(release, learner, recipe, reward, compute, seed, journal, is_watched=False)[-1]
