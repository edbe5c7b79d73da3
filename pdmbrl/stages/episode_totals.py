"""Shifting the model of endings, so that the cloned behaviour ends as often, and as well, as the logs do.

Clipping and small errors in the dynamics would otherwise add up, over an episode, to a wrong length.
"""

import math
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import torch

from pdmbrl.models.clone_rollouts import action_noise, noised_clone_actions
from pdmbrl.models.parts import Part
from pdmbrl.models.release import Release
from pdmbrl.privacy.budget import Request
from pdmbrl.privacy.gate import Gate
from pdmbrl.stages.shared.records import Records
from pdmbrl.stages.shared.returns import mostly_terminate
from pdmbrl.stages.stage import Parts, Stage

_EPISODES, _MOST_STEPS, _BISECTIONS, _LARGEST_OFFSET = 4096, 100, 7, 1.5
_BOUND, _CLEAR_OF_NOISE = math.sqrt(3), 10


@dataclass(frozen=True)
class EpisodeTotals(Stage):
    """Its tensor `offsets` [2] takes the place of the ending model's own."""

    share: float = 0.01

    def requests(self) -> list[Request]:
        return [Request("episode_totals", self.share)]

    def fit(self, gate: Gate[Records], earlier: Parts) -> Part:
        world, records = earlier.release.simulator, gate.records
        if world.ending is None:
            return Part()
        ending, data, span = deepcopy(world.ending), records.data, min(world.horizon, _MOST_STEPS)
        ended = data.terminated[data.last_rows] & (data.lengths <= span)
        last = np.zeros(data.episodes) if data.rewards is None else data.rewards[data.last_rows]
        rewards = ending.reward(torch.tensor(last, device=world.device)).clamp(-4, 4).cpu().numpy()
        totals = np.minimum(data.lengths, span) / span, ended, ended * rewards / 4
        by_unit = np.stack([records.unit_means(column) for column in totals], 1)
        steps, ends, reward = gate.mean("episode_totals", [by_unit], _BOUND)
        if not min(steps, ends) > _CLEAR_OF_NOISE * gate.mean_noise("episode_totals", _BOUND):
            return Part()
        shifted, first = earlier.release.simulating(ending=ending), float(ending.offsets[0])
        low, high = -_LARGEST_OFFSET, _LARGEST_OFFSET
        for _ in range(_BISECTIONS):
            ending.offsets[0] = first + (middle := (low + high) / 2)
            rate, mean_reward, ended_share = _simulated(shifted, span, earlier.given.seed)
            low, high = (middle, high) if rate < ends / (steps * span) else (low, middle)
        wanted, zero = 4 * reward / ends, float(ending.reward(ending.offsets.new_zeros(1)))
        if mostly_terminate(ends):
            # A few of the model's episodes stray to where none ends, and their outcomes must not be lost.
            wanted = zero + (wanted - zero) * float(
                np.clip(min(ends, 1.0) / max(ended_share, 1e-3), 0.9, 1.1)
            )
        ending.offsets[1] += float(np.clip(wanted - mean_reward, -1, 1))
        return Part({"offsets": ending.offsets})


def _simulated(release: Release, span: int, seed: int) -> tuple[float, float, float]:
    """In the clone's first `span` steps: ends a step, their mean standardised reward, and their share."""
    world = release.simulator
    assert world.ending is not None
    generator = torch.Generator(world.device).manual_seed(seed)
    states, steps, rewards = world.reset(_EPISODES, generator), 0, []
    noise = action_noise(release, states)
    for _ in range(span):
        step = world.step(states, noised_clone_actions(release, states, noise, generator), generator)
        rewards.append(world.ending.reward(step.rewards[step.terminated]))
        steps, states = steps + len(states), step.next_observations[~step.terminated]
        if not len(states):
            break
    last = torch.cat(rewards)
    return len(last) / steps, float(last.sum()) / max(1, len(last)), len(last) / _EPISODES
