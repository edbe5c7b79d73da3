"""What a learner pays for raising a limited column: Lagrange multipliers, found by dual ascent."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from pdmbrl.config.limit_keys import Limit
from pdmbrl.models.costs import Costs
from pdmbrl.models.release import Release

# By which a batch's excess moves the price for good, and for that batch alone. The latter damps the swings.
_LASTING, _PASSING = 0.03, 0.15


class Prices:
    """In spreads of reward, for as much of a column as a logged step's departure changed.

    Attributes:
        multipliers: [columns], which is all that a resume needs.
    """

    def __init__(self, release: Release, costs: Costs, limits: Mapping[str, Limit]) -> None:
        self._release, self._costs = release, costs
        self._sizes = costs.effect_sizes().clamp(min=1e-100)
        rooms = [
            0.0 if (limit := limits.get(name, math.inf)) == "logged" else float(limit) - total.mean
            for name, total in zip(costs.names, costs.totals, strict=True)
        ]
        self._rooms = self._sizes.new_tensor(rooms) / max(costs.length, 1.0) / self._sizes
        self.multipliers = torch.zeros_like(self._sizes, dtype=torch.float32)

    def charge(self, observations: Tensor, actions: Tensor) -> Tensor:
        """[rows], for a batch of the policy's steps. The prices move by how far it passed the limits."""
        world = self._release.simulator
        clone, choices = self._release.behaviour.choices(observations), world.actions.choices(actions)
        changes = self._costs.changes(world.observations(observations), clone, choices) / self._sizes
        excess = (changes.mean(0) - self._rooms).clamp(-1, 1).float()
        self.multipliers.add_(excess, alpha=_LASTING).clamp_(min=0)
        return changes.float() @ (self.multipliers + _PASSING * excess).clamp(min=0)
