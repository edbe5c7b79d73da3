"""Where the logs have support, as the released parts show it, and how hard a policy is held there."""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from pdmbrl.config.recipe import PolicyRecipe
from pdmbrl.models.clone_rollouts import action_noise, clone_rollouts
from pdmbrl.models.release import Release

_EPISODES, _STEPS, _FEWEST_ROWS = 128, 128, 8192
# In spreads of reward a step, for an action that is one of the clone's spreads from its own.
_LEAST_ANCHOR, _ANCHOR_PER_DRIFT = 0.002, 0.006
# An error far past this, in spreads of what is predicted, is mostly the world's own chance.
_ERROR_OF_CHANCE = 0.3
# The drift at which the anchor of a single action has doubled.
_BEARABLE_DRIFT = 90.0
# The part of the usual caution that a clone with no skill makes needless.
_NOTHING_TO_LOSE = 0.2
# PPO weighs its anchor against standardised advantages, where SAC weighs it against returns.
_PPO_SHARE = 0.2


class Support(NamedTuple):
    """Steps of the clone in the model, [rows, ...], with noise of its `spread` in half-ranges.

    Its `skill`, from 0 to 1, is the square of the part of the logged actions that it accounts for.
    """

    observations: Tensor
    actions: Tensor
    spread: float
    skill: float


@torch.no_grad()
def support(release: Release, generator: torch.Generator) -> Support:
    steps = min(_STEPS, release.simulator.horizon)
    episodes = max(_EPISODES, _FEWEST_ROWS // steps)
    behaviour, visited = release.behaviour, clone_rollouts(release, episodes, steps, generator)[0]
    spread = action_noise(release, visited)
    explained = float(behaviour.coder(behaviour.actions(visited)).square().mean())
    skill = (explained / behaviour.action_power) ** 2 if explained < behaviour.action_power else 1.0
    return Support(*clone_rollouts(release, episodes, steps, generator, spread), spread, skill)


def logged_length(release: Release) -> float:
    """Of a usual episode. It is measured only where episodes can end early."""
    error = release.findings.error
    return (error and error.logged_length) or release.simulator.horizon


def drift(release: Release) -> float:
    """How much of the model's faults a policy can exploit: its error, over all the actions of an episode."""
    world, error = release.simulator, release.findings.error
    # A policy may outlast the logs, up to the horizon.
    steps = math.sqrt(world.horizon * logged_length(release))
    fault = _ERROR_OF_CHANCE * (error.mean / (error.mean + _ERROR_OF_CHANCE) if error else 1.0)
    return fault * steps * len(world.schema.actions)


def caution(release: Release, skill: float) -> float:
    """About 1 where the `drift` is small. It says how much a policy stands to lose by a larger one.

    That is much where terminations cut off many steps, since one small mistake can end such an episode. It is
    little where the clone has no `skill`.
    """
    cut_off = max(0.0, release.simulator.horizon / logged_length(release) - 1)
    excess = _excess_drift(release)
    risk = math.sqrt(skill) * (drift(release) / _BEARABLE_DRIFT + excess)
    return 1 + risk * cut_off - _NOTHING_TO_LOSE * (1 - skill) * excess / (1 + excess)


def _excess_drift(release: Release) -> float:
    return float((drift(release) / _BEARABLE_DRIFT) ** 2.6)


def with_anchor(release: Release, recipe: PolicyRecipe, usual: Support) -> PolicyRecipe:
    """An open anchor is firmer on narrow logs, with the `drift`, and with more actions to resolve.

    The drift counts as far as the clone has skill to lose, so random logs leave the policy free.
    """
    if recipe.anchor is not None:
        return recipe
    world = release.simulator
    *_, spread, skill = usual
    excess = _excess_drift(release)
    actions = (len(world.schema.actions) ** 1.5 + excess) / (1 + excess)
    anchor = actions * (_LEAST_ANCHOR + _ANCHOR_PER_DRIFT * skill * excess) / spread**2
    return replace(recipe, anchor=float(f"{anchor * (_PPO_SHARE if recipe.algorithm == 'ppo' else 1):.3g}"))
