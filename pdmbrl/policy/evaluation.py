"""Policies' returns in the world model, and how far they stray. Both come from the release, so are free."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from pdmbrl.config.recipe import PolicyRecipe
from pdmbrl.models.improvement import tried_spreads
from pdmbrl.models.policy import Policy
from pdmbrl.models.release import Release
from pdmbrl.policy.penalty import Penalty
from pdmbrl.policy.rewards import RewardScale
from pdmbrl.policy.support import support

# For each policy. A wide step gets fewer, so that its episodes fit in memory.
_STEPS, _FEWEST_EPISODES, _MOST_VALUES = 40_000, 64, 400_000
# In spreads of the logged amounts, as a root mean square over the states and the amounts.
_FURTHEST = 6.0
# And in any one state, however rare.
_FURTHEST_ANYWHERE = 10.0


@torch.no_grad()
def model_returns(
    release: Release, policies: Sequence[Policy], recipe: PolicyRecipe, seed: int
) -> list[float]:
    """With the `recipe`'s noise, and the same starts and luck for all.

    An episode that leaves what the model knows goes on from its first state, so that it earns no fantasy.
    """
    world, generator = release.simulator, torch.Generator(release.simulator.device).manual_seed(seed)
    penalty = Penalty(world, recipe, RewardScale(0.0, 1.0), support(release, generator)[:2], generator)
    count = max(_FEWEST_EPISODES, min(_STEPS // world.horizon, _MOST_VALUES // world.step_width))
    starts = world.reset(count, generator)

    def mean_return(policy: Policy) -> float:
        generator.manual_seed(seed + 1)
        observations, totals = starts, starts.new_zeros(count, dtype=torch.float64)
        is_running = starts.new_ones(count, dtype=torch.bool)
        for time in range(world.horizon):
            step = world.step(observations, policy(observations), generator, "mean", recipe.model_noise, time)
            totals += step.rewards.where(is_running, 0.0)
            is_running &= ~step.terminated
            if not is_running.any():
                break
            restarts = penalty.halts(step, penalty.uncertainty(step)) | ~is_running
            observations = torch.where(restarts[:, None], starts, step.next_observations)
        return float(totals.mean().nan_to_num(-1e300, 1e300, -1e300))

    return [mean_return(policy) for policy in policies]


@torch.no_grad()
def within_support(release: Release, policies: Sequence[Policy], seed: int) -> list[Policy]:
    """Those whose amounts the logs can vouch for. Of an action that never varied, a model only guesses."""
    world, spreads = release.simulator, _spreads(release)
    if not len(spreads):
        return list(policies)
    states = support(release, torch.Generator(world.device).manual_seed(seed)).observations
    usual = release.behaviour.choices(states)

    def distance(policy: Policy) -> float:
        departures = (world.actions.choices(policy(states)) - usual)[:, : len(spreads)]
        return float((departures / spreads).square().mean().sqrt())

    return [policy for policy in policies if distance(policy) <= _FURTHEST]


def with_supported_reach(release: Release, recipe: PolicyRecipe) -> PolicyRecipe:
    """A few rare states can hold most of the return, and no mean over states would show a stray there."""
    spreads = _spreads(release)
    # The reach scales the log-odds of discrete actions too.
    if not len(spreads) or release.simulator.schema.action_groups or recipe.choice != "auto":
        return recipe
    return replace(recipe, reach=min(recipe.reach, float(f"{_FURTHEST_ANYWHERE * spreads.max():.3g}")))


def _spreads(release: Release) -> Tensor:
    """[continuous], in half-ranges, or none where they were not measured."""
    advantages = release.findings.get("advantages")
    spreads = advantages.tensors["spreads"] if advantages and advantages.tensors else torch.zeros(0)
    return tried_spreads(spreads).to(release.simulator.device)
