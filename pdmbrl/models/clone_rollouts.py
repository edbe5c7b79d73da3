"""A world model's own idea of the data: episodes of its clone, with noise on the actions."""

import torch
from torch import Tensor

from pdmbrl.models.release import Release
from pdmbrl.models.scalers import LIMIT

_MOST_VALUES, _FEWEST_EPISODES = 6_000_000, 16


def noised_clone_actions(
    release: Release, observations: Tensor, noise: float, generator: torch.Generator
) -> Tensor:
    """[rows, act]. The noise grows from row to row, and is `noise` half-ranges on average."""
    world, usual = release.simulator, release.behaviour.choices(observations)
    levels = torch.linspace(0.4 * noise, 1.6 * noise, len(observations), device=world.device)[:, None]
    return world.actions.restore(world.actions.noised(usual, levels, generator))


def clone_rollouts(
    release: Release, count: int, steps: int, generator: torch.Generator, noise: float = 0.25
) -> tuple[Tensor, Tensor]:
    """As `noised_episodes`, but with fewer than `count` where a step is so wide that they would not fit."""
    affordable = max(_FEWEST_EPISODES, _MOST_VALUES // (steps * release.simulator.step_width))
    return noised_episodes(release, min(count, affordable), steps, generator, noise)


def noised_episodes(
    release: Release, count: int, steps: int, generator: torch.Generator, noise: float
) -> tuple[Tensor, Tensor]:
    """Observations [steps * count, obs] and actions of the noised clone."""
    world = release.simulator
    observations = world.reset(count, generator)
    # Filled in place, since small tensors that are kept between large ones fragment the heap.
    seen, taken = (
        observations.new_empty(steps, count, size)
        for size in (observations.shape[1], world.spaces.action_dim)
    )
    for step in range(steps):
        actions = noised_clone_actions(release, observations, noise, generator)
        seen[step], taken[step] = observations, actions
        outcome = world.step(observations, actions, generator, draw=step)
        lost = world.observations(outcome.next_observations).abs().amax(1) > LIMIT / 2
        ended = outcome.terminated | lost | ((step + 1) % world.horizon == 0)
        observations = torch.where(ended[:, None], world.reset(count, generator), outcome.next_observations)
    return seen.flatten(0, 1), taken.flatten(0, 1)


def action_noise(release: Release, observations: Tensor) -> float:
    """Roughly how far logged actions lie from the clone's, in half-ranges, judged at `observations`."""
    behaviour = release.behaviour
    explained = float(behaviour.coder(behaviour.actions(observations)).square().mean())
    return max(0.25, max(0.0, min(behaviour.action_power, 1.0) - explained) ** 0.5)


def explains_little(release: Release, observations: Tensor) -> bool:
    """Whether the clone accounts for hardly any of the logged actions, judged at `observations`."""
    behaviour = release.behaviour
    explained = float(behaviour.coder(behaviour.actions(observations)).square().mean(1).median())
    return explained < 0.1 * behaviour.action_power


def length_ratio(release: Release) -> float:
    """How long the noised clone's episodes last in the model, over the logged ones. 1 if that is unknown."""
    if (error := release.findings.error) is None or not (logged := error.logged_length):
        return 1.0
    world = release.simulator
    generator = torch.Generator(world.device).manual_seed(0)
    observations, lengths = world.reset(128, generator), torch.zeros(128, device=world.device)
    noise, is_running = action_noise(release, observations), lengths == 0
    for step in range(min(world.horizon, round(2 * logged))):
        actions = noised_clone_actions(release, observations, noise, generator)
        outcome = world.step(observations, actions, generator, draw=step)
        lengths += is_running
        observations, is_running = outcome.next_observations, is_running & ~outcome.terminated
    return float(lengths.clamp(min=1).log().mean().exp()) / logged
