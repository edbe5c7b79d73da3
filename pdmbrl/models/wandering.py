"""A world model's own idea of the data: episodes of its prior, with noise on the actions."""

import torch
from torch import Tensor

from pdmbrl.models.scalers import LIMIT
from pdmbrl.models.world import WorldModel


def noised_prior_actions(
    world: WorldModel, observations: Tensor, noise: float, generator: torch.Generator
) -> Tensor:
    """[rows, act]. The noise grows from row to row, and is `noise` half-ranges on average."""
    levels = torch.linspace(0.4 * noise, 1.6 * noise, len(observations), device=world.device)[:, None]
    return world.actions.restore(world.actions.noised(world.prior_choices(observations), levels, generator))


def wander(
    world: WorldModel, count: int, steps: int, generator: torch.Generator, noise: float = 0.25
) -> tuple[Tensor, Tensor]:
    """Observations [steps * count, obs] and actions of the noised prior."""
    observations, seen = world.reset(count, generator), []
    for step in range(steps):
        actions = noised_prior_actions(world, observations, noise, generator)
        seen.append((observations, actions))
        outcome = world.step(observations, actions, generator, draw=step)
        lost = world.observations(outcome.next_observations).abs().amax(1) > LIMIT / 2
        ended = outcome.terminated | lost | ((step + 1) % world.horizon == 0)
        observations = torch.where(ended[:, None], world.reset(count, generator), outcome.next_observations)
    observations, actions = map(torch.cat, zip(*seen, strict=True))
    return observations, actions


def action_noise(world: WorldModel, observations: Tensor) -> float:
    """Roughly how far logged actions lie from the prior's, in half-ranges, judged at `observations`."""
    explained = float(world.actions(world.prior_actions(observations)).square().mean())
    return max(0.25, max(0.0, min(world.action_power, 1.0) - explained) ** 0.5)


def appraise(world: WorldModel) -> tuple[bool, float]:
    """Whether the prior explains little of the logged actions, and the error that the dynamics expect.

    The error is in spreads of the targets, at a typical step of the prior.
    """
    generator = torch.Generator(world.device).manual_seed(0)
    observations, actions = wander(world, 64, 64, generator)
    explained = float(world.actions(world.prior_actions(observations)).square().median())
    error = world.step(observations, actions, generator).deviations.mean((0, 2)).median()
    return explained < 0.1 * world.action_power, float(error)
