"""Policies that show pre-training where in a public simulator a learned policy will go."""

from copy import copy
from dataclasses import replace

from pdmbrl.common.compute import Compute
from pdmbrl.methods.problem import Problem
from pdmbrl.methods.trust import exploring_ppo
from pdmbrl.models.policy import Policy
from pdmbrl.models.world import WorldModel
from pdmbrl.policy.learners import learner_named
from pdmbrl.policy.rewards import reward_scale, shun_undefined_steps
from pdmbrl.policy.training import train_policy
from pdmbrl.runs.journal import Journal


def learn_explorer(
    problem: Problem, compute: Compute, formula: str | None, world: WorldModel, journal: Journal, seed: int
) -> Policy:
    """In dynamics that have seen public steps alone."""
    world = copy(world)
    world.use_formula(formula)
    shun_undefined_steps(world, seed)
    recipe = exploring_ppo(replace(problem, horizon=world.horizon))
    learner, reward = learner_named(recipe.algorithm), reward_scale(world, seed)
    return train_policy(world, learner, recipe, reward, compute, seed, journal, is_watched=False)
