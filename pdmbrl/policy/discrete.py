"""Discrete residual actions, as a critic can learn them."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from pdmbrl.models.actions import REACH_IN_LOG_ODDS
from pdmbrl.models.prior import BehaviourPrior
from pdmbrl.models.world import Simulator


@dataclass(frozen=True)
class DiscreteChoices:
    """An actor's last outputs shift the clone's log-chances, and the highest of each group is taken.

    From the shifts alone a critic would have to work out which that is. So it is given the softmax of the
    shifted log-chances, which peaks at the action taken, and through which the actor's gradient still flows.

    Attributes:
        sizes: The number of actions in each group.
        gain: The log-odds by which a full residual action shifts a choice.
        odds: Standardised observations [..., obs] -> the clone's log-chances [..., sum(sizes)].
    """

    sizes: tuple[int, ...] = ()
    gain: float = 0.0
    odds: Callable[[Tensor], Tensor] = lambda observations: observations[..., :0]

    @classmethod
    def of(cls, world: Simulator, clone: BehaviourPrior, reach: float) -> "DiscreteChoices":
        sizes = tuple(world.schema.group_sizes)

        def odds(observations: Tensor) -> Tensor:
            usual = clone(observations.flatten(0, -2), world.products).unflatten(0, observations.shape[:-1])
            return world.actions.corrected(usual, torch.zeros_like(usual))[..., -sum(sizes) :]

        return cls(sizes, REACH_IN_LOG_ODDS * reach, odds) if sizes else cls()

    @property
    def width(self) -> int:
        return sum(self.sizes)

    def for_critics(self, actions: Tensor, odds: Tensor) -> Tensor:
        """The actor's `actions` [..., act], with each group's shifts turned into chances."""
        amounts, shifts = actions.tensor_split([actions.shape[-1] - self.width], -1)
        groups = (odds + self.gain * shifts).split_with_sizes(self.sizes, -1)
        return torch.cat([amounts, *(scores.softmax(-1) for scores in groups)], -1)

    def by_actions(self, seen: Tensor, gradient: Tensor) -> Tensor:
        """A `gradient` [..., act] by what the critics have `seen`, as one by the actor's actions."""
        sizes = [seen.shape[-1] - self.width, *self.sizes]
        (_, *groups), (by_amounts, *by_groups) = seen.split(sizes, -1), gradient.split(sizes, -1)
        by_shifts = (
            self.gain * chances * (by_chance - (chances * by_chance).sum(-1, keepdim=True))
            for chances, by_chance in zip(groups, by_groups, strict=True)
        )
        return torch.cat([by_amounts, *by_shifts], -1)


NO_CHOICES = DiscreteChoices()
