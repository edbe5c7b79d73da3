"""How a policy differs from the clone of the logged behaviour, on states that the world model makes up."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from pdmbrl.models.allowed import affordable_states
from pdmbrl.models.clone_rollouts import action_noise, clone_rollouts
from pdmbrl.models.policy import Policy
from pdmbrl.models.release import Release
from pdmbrl.tasks.schema import Column

MOST_ACTIONS = 12
_BINS, _MOST_VALUES = 5, 12


@dataclass(frozen=True)
class Share:
    """Of the policy's steps, those whose action has the value or lies in the range that `label` names."""

    label: str
    policy: float


@dataclass(frozen=True)
class ActionComparison:
    name: str
    summary: str
    shares: list[Share]


@torch.no_grad()
def compare_actions(release: Release, policy: Policy, names: list[str]) -> list[ActionComparison]:
    """Empty where there is no model to draw states from."""
    world, behaviour = release.simulator, release.behaviour
    if world.dynamics is None:
        return []
    generator = torch.Generator().manual_seed(0)
    noise = action_noise(release, world.reset(256, generator))
    states = clone_rollouts(release, 128, min(world.horizon, 100), generator, noise)[0]
    if len(states) > (most := affordable_states(policy.allowed)):
        states = states[torch.randperm(len(states), generator=generator)[:most]]
    own, usual = policy.in_model()(states), behaviour.actions(states)
    comparisons = []
    for index, column in enumerate(world.schema.actions[:MOST_ACTIONS]):
        low, high = float(world.action_low[index]), float(world.action_high[index])
        shares = list(map(Share, *_shares(column, own[:, index], low, high)))
        common = sorted(shares, key=lambda share: -share.policy)[:_MOST_VALUES]
        summary = _summary(column, own[:, index], usual[:, index]) if behaviour.clone else ""
        comparisons.append(ActionComparison(names[index], summary, [s for s in shares if s in common]))
    return comparisons


def _shares(column: Column, actions: Tensor, low: float, high: float) -> tuple[list[str], list[float]]:
    if column.is_category:
        labels = list(map(str, column.codec.own_values))
        return labels, [float((actions == code).float().mean()) for code in column.codes]
    edges = np.linspace(low, high, _BINS + 1)
    counts = np.histogram(actions.numpy().clip(low, high), edges)[0]
    return [f"{a:.3g} to {b:.3g}" for a, b in pairwise(edges)], list(counts / len(actions))


def _summary(column: Column, own: Tensor, usual: Tensor) -> str:
    if column.is_category:
        differs = float((own != usual).float().mean())
        return f"It departs from the usual choice in {differs:.0%} of steps."
    return (
        f"Its mean is {own.mean():z.3g}, where the usual choice in the same cases has {usual.mean():z.3g}. "
        f"In a given step the two lie {(own - usual).abs().mean():.3g} apart on average."
    )
