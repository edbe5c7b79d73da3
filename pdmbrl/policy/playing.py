"""Whole episodes in a world model, under a policy or under the behaviour that made the logs."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from pdmbrl.models.allowed import Allowed
from pdmbrl.models.clone_rollouts import action_noise
from pdmbrl.models.improvement import Improvement
from pdmbrl.models.release import Release
from pdmbrl.models.scalers import LIMIT
from pdmbrl.models.world import Simulator

Actor = Callable[[Tensor], Tensor]
"""States [rows, state_dim] -> actions [rows, act]."""

_TRIED_STARTS = 1024


class Played(NamedTuple):
    """One step of the `episodes` [rows] that are still running. All are [rows, ...]."""

    episodes: Tensor
    states: Tensor
    actions: Tensor
    rewards: Tensor
    next_states: Tensor
    terminated: Tensor


@torch.no_grad()
def play(
    world: Simulator, actor: Actor, count: int, steps: int, generator: torch.Generator
) -> Iterator[Played]:
    """`count` episodes side by side. One is cut off where it leaves all that the model has seen."""
    episodes, states = torch.arange(count), world.reset(count, generator)
    for _ in range(steps):
        actions = actor(states)
        step = world.step(states, actions, generator)
        yield Played(episodes, states, actions, step.rewards, step.next_observations, step.terminated)
        is_known = world.observations(step.next_observations).abs().amax(1) < LIMIT
        going = is_known & ~step.terminated
        if not going.any():
            return
        episodes, states = episodes[going], step.next_observations[going]


@torch.no_grad()
def logged_behaviour(release: Release, generator: torch.Generator) -> Actor:
    """Draws around the clone that the run would release, as widely as the logs did where that was measured.

    An amount's noise is cut alike on both sides, so that a bound moves neither its mean nor its median.
    """
    world, advantages = release.simulator, release.findings.get("advantages")
    calibration = Improvement.of(world.schema, advantages, 0) if advantages and advantages.tensors else None
    size, masks = len(world.schema.continuous_actions), Allowed.of(None, world.schema)
    if calibration:
        spreads = calibration.spreads
    else:
        spreads = torch.full((size,), action_noise(release, world.reset(_TRIED_STARTS, generator)))

    def act(states: Tensor) -> Tensor:
        usual = release.behaviour.choices(states)
        if calibration:  # It gives truer chances. The amounts stay the clone's, as the run releases them.
            usual[:, size:] = calibration(world.observations, states, usual)[:, size:]
        drawn, amounts = world.actions.noised(usual, spreads[None], generator), usual[:, :size].clamp(-1, 1)
        room = 1 - amounts.abs()
        drawn[:, :size] = amounts + (drawn - usual)[:, :size].clamp(-room, room)
        wish = world.actions.restore(drawn)
        if masks is None:
            return wish
        actions, has_any = masks(world.actions, states[:, : world.observation_dim], wish, drawn)
        return torch.where(has_any[:, None], actions, wish)

    return act
