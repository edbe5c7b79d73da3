"""Segments of a released world model's episodes, and what became of each."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pdmbrl.data.limits import check_bytes
from pdmbrl.data.preferences.pairs import Floats, Segments
from pdmbrl.models.release import Release

# A random action is held for this many steps on average, since white noise goes nowhere.
_HOLD_STEPS = 5


@dataclass(frozen=True)
class Endings:
    """What each segment's last action led to. Labellers see it, and no reward is fitted to it."""

    terminated: np.ndarray
    """[pairs, 2] booleans"""
    rewards: Floats
    """[pairs, 2], as the model expects them. NaN where that reward says nothing of how an episode ended."""
    observations: Floats
    """[pairs, 2, obs], which mean nothing after a termination."""


@torch.no_grad()
def draw_segments(
    release: Release, pairs: int, length: int, lead_in: int, seed: int
) -> tuple[Segments, Endings]:
    """Each segment mixes the cloned behaviour with random actions in its own proportion, for variety."""
    count, generator = 2 * pairs, torch.Generator().manual_seed(seed)
    world, behaviour, size = release.simulator, release.behaviour, release.simulator.observation_dim
    low, high = torch.from_numpy(world.action_low), torch.from_numpy(world.action_high)
    width = size + len(low)
    check_bytes(f"pairs={pairs}", 4 * count * length * width, "the segments")
    steps, lengths = torch.zeros(count, length, width), torch.zeros(count, dtype=torch.int64)
    ended, rewards, reached = (
        torch.zeros(count, dtype=torch.bool),
        torch.zeros(count),
        torch.zeros(count, size),
    )
    starts = torch.randint(lead_in + 1, (count,), generator=generator)
    randomness = (
        torch.rand(count, 1, generator=generator) if behaviour.clone is not None else torch.ones(count, 1)
    )
    observations, held = world.reset(count, generator), torch.zeros(count, len(low))
    running, longest = torch.ones(count, dtype=torch.bool), min(length, world.horizon)
    for step in range(lead_in + longest):
        redrawn = torch.rand(count, 1, generator=generator) < (1 / _HOLD_STEPS if step else 1)
        held = torch.where(redrawn, torch.lerp(low, high, torch.rand(held.shape, generator=generator)), held)
        actions = torch.lerp(behaviour.actions(observations), held, randomness)
        if world.schema.action_groups:
            actions = _with_discrete(release, observations, actions, randomness, generator)
        recorded = running & (starts <= step)
        steps[recorded, lengths[recorded]] = torch.cat([observations[:, :size], actions], 1)[recorded]
        lengths += recorded
        outcome = world.step(observations, actions, generator)
        ended[recorded], rewards[recorded] = outcome.terminated[recorded], outcome.rewards[recorded]
        reached[recorded] = outcome.next_observations[recorded, :size]
        running &= ~ended & (lengths < longest)
        # An episode that ends before its segment has begun starts again.
        observations = torch.where(
            outcome.terminated[:, None], world.reset(count, generator), outcome.next_observations
        )
    is_one_decision = world.horizon == 1
    ended |= is_one_decision
    is_outcome = ended & (world.spaces.has_reward and (world.ending is not None or is_one_decision))
    ending = (ended, rewards.where(is_outcome, torch.nan), reached)
    return (
        Segments(steps.view(pairs, 2, length, width).numpy(), lengths.view(pairs, 2).numpy(), size),
        Endings(*(part.unflatten(0, (pairs, 2)).numpy() for part in ending)),
    )


def _with_discrete(
    release: Release, observations: Tensor, actions: Tensor, randomness: Tensor, generator: torch.Generator
) -> Tensor:
    """`actions`, with discrete ones drawn from the clone's chances, flattened as far as `randomness` says."""
    world, usual = release.simulator, release.behaviour.choices(observations)
    drawn = world.actions.noised(usual * (1 - randomness), randomness, generator)
    places, mixed = world.schema.continuous_actions, world.actions.restore(drawn)
    mixed[:, places] = actions[:, places]
    return mixed
