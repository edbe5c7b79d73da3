"""Policies' returns in the world model. They come from the release alone, so they cost no privacy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pdmbrl.config.recipe import PolicyRecipe
from pdmbrl.models.policy import Policy
from pdmbrl.models.release import Release
from pdmbrl.policy.penalty import Penalty
from pdmbrl.policy.rewards import RewardScale
from pdmbrl.policy.support import support

# For each policy. A wide step gets fewer, so that its episodes fit in memory.
_STEPS, _FEWEST_EPISODES, _MOST_VALUES = 40_000, 64, 400_000


@dataclass(frozen=True)
class ModelReturn:
    """Of one policy, as means over whole episodes, in the reward's units.

    Attributes:
        plain: The return, with no penalty.
        penalised: Less the uncertainty penalty, and less the cost of each halt.
        gain: `penalised`, less that of the first policy.
        gain_error: The standard error of `gain`. It allows for chance, and for no fault of the model.
        halts: How often an episode left what the model knows.
    """

    plain: float
    penalised: float
    gain: float
    gain_error: float
    halts: float


@torch.no_grad()
def model_returns(
    release: Release, policies: Sequence[Policy], recipe: PolicyRecipe, reward: RewardScale, seed: int
) -> list[ModelReturn]:
    """With the `recipe`'s penalty, halting and noise. All `policies` get the same starts and luck."""
    world, generator = release.simulator, torch.Generator(release.simulator.device).manual_seed(seed)
    penalty = Penalty(world, recipe, reward, support(release, generator)[:2], generator)
    count = max(_FEWEST_EPISODES, min(_STEPS // world.horizon, _MOST_VALUES // world.step_width))
    starts = world.reset(count, generator)

    def episodes(policy: Policy) -> Tensor:
        """[3, count]: the rewards, the costs and the halts. A halted episode goes on from its first state."""
        generator.manual_seed(seed + 1)
        observations, totals = starts, starts.new_zeros(3, count, dtype=torch.float64)
        is_running = starts.new_ones(count, dtype=torch.bool)
        for time in range(world.horizon):
            step = world.step(observations, policy(observations), generator, "mean", recipe.model_noise, time)
            uncertainty = penalty.uncertainty(step)
            halted = penalty.halts(step, uncertainty)
            # As in learning, a halt costs a failure's reward for as far as the discount sees.
            failed_steps = min(recipe.discount / (1 - recipe.discount), world.horizon - 1 - time)
            costs = penalty.cost(uncertainty) + halted * (reward.centre - reward.of_failure) * failed_steps
            totals += torch.stack([step.rewards, costs, halted]).where(is_running, 0.0)
            is_running &= ~step.terminated
            if not is_running.any():
                break
            observations = torch.where((halted | ~is_running)[:, None], starts, step.next_observations)
        return totals

    rewards, costs, halts = torch.stack([episodes(policy) for policy in policies], 1)
    penalised = rewards - costs
    gains = penalised - penalised[0]
    figures = (
        rewards.mean(1),
        penalised.mean(1),
        gains.mean(1),
        gains.std(1) / math.sqrt(count),
        halts.mean(1),
    )
    return [ModelReturn(*row) for row in torch.stack(figures, 1).tolist()]
