"""How long episodes last and how they end, measured privately, and the world model made to agree."""

import math

import numpy as np
import torch

from pdmbrl.models.wandering import action_noise, noised_prior_actions
from pdmbrl.models.world import WorldModel
from pdmbrl.privacy.gate import Gate
from pdmbrl.privacy.statistics import quantile
from pdmbrl.world.records import Records

# Of episodes that end by chance, a few in a thousand outlast this many typical ones.
_LONGEST_IN_TYPICAL = 6
_MOSTLY = 0.7
_EPISODES, _MOST_STEPS, _BISECTIONS, _LARGEST_OFFSET = 4096, 100, 7, 1.5


def typical_length(records: Records, gate: Gate[Records]) -> int:
    return round(
        2
        ** quantile(
            np.log2(records.data.lengths), records.episode_units, 0.6, (0, 14), gate, "episode_length"
        )
    )


def terminating_share(records: Records, gate: Gate[Records]) -> float:
    """Of the units, or 0 if noise could account for it. A policy would exploit a model of none."""
    any_ended = np.bincount(records.episode_units, records.data.terminated[records.data.last_rows]) > 0
    share = float(gate.mean("termination_rate", [any_ended[:, None].astype(np.float64)], 1.0)[0])
    return share if share > 3.5 * gate.mean_noise("termination_rate", 1.0) else 0.0


def mostly_terminate(share: float) -> bool:
    return share > _MOSTLY


def horizon_for(typical: int, share: float) -> int:
    """Where most episodes end by themselves, the horizon must not cut them short."""
    return typical * _LONGEST_IN_TYPICAL if mostly_terminate(share) else typical


def calibrate_endings(world: WorldModel, records: Records, gate: Gate[Records], seed: int) -> None:
    """Shift the ending model, so that the cloned behaviour ends as often, and as well, as the logs do.

    Clipping and small errors in the dynamics would otherwise add up, over an episode, to a wrong length.
    """
    assert world.ending is not None
    ending, data, span = world.ending, records.data, min(world.horizon, _MOST_STEPS)
    ended = data.terminated[data.last_rows] & (data.lengths <= span)
    last = np.zeros(data.episodes) if data.rewards is None else data.rewards[data.last_rows]
    rewards = ending.reward(torch.tensor(last, device=world.device)).clamp(-4, 4).cpu().numpy()
    totals = np.column_stack([np.minimum(data.lengths, span) / span, ended, ended * rewards / 4])
    by_unit = np.stack([np.bincount(records.episode_units, column) for column in totals.T], 1)
    steps, ends, reward = gate.mean(
        "episode_totals", [by_unit / np.bincount(records.episode_units)[:, None]], math.sqrt(3)
    )
    if min(steps, ends) < 10 * gate.mean_noise("episode_totals", math.sqrt(3)) or not min(steps, ends) > 0:
        return
    low, high = -_LARGEST_OFFSET, _LARGEST_OFFSET
    first = float(ending.offsets[0])
    for _ in range(_BISECTIONS):
        ending.offsets[0] = first + (middle := (low + high) / 2)
        rate, mean_reward, ended_share = _simulated(world, span, seed)
        low, high = (middle, high) if rate < ends / (steps * span) else (low, middle)
    wanted, zero = 4 * reward / ends, float(ending.reward(ending.offsets.new_zeros(1)))
    if mostly_terminate(ends):
        # A few of the model's episodes stray to where none ends, and their outcomes must not be lost.
        wanted = zero + (wanted - zero) * float(np.clip(min(ends, 1.0) / max(ended_share, 1e-3), 0.9, 1.1))
    ending.offsets[1] += float(np.clip(wanted - mean_reward, -1, 1))


def _simulated(world: WorldModel, span: int, seed: int) -> tuple[float, float, float]:
    """Over the prior's first `span` steps: terminations a step, their mean standardised reward, and their
    share.
    """
    assert world.ending is not None
    generator = torch.Generator(world.device).manual_seed(seed)
    states, steps, rewards = world.reset(_EPISODES, generator), 0, []
    noise, formula = action_noise(world, states), world.formula
    world.formula = None
    for _ in range(span):
        step = world.step(states, noised_prior_actions(world, states, noise, generator), generator)
        rewards.append(world.ending.reward(step.rewards[step.terminated]))
        steps, states = steps + len(states), step.next_observations[~step.terminated]
        if not len(states):
            break
    world.formula, last = formula, torch.cat(rewards)
    return len(last) / steps, float(last.sum()) / max(1, len(last)), len(last) / _EPISODES
