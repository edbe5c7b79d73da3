"""Actions between the task's units and the networks'.

A network takes an action as its *features*, and gives one as *choices*: each continuous action in [-1, 1],
and then a score for every discrete one, of which the highest in each group is taken.
"""

from itertools import product

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from pdmbrl.models.scalers import ActionBox
from pdmbrl.tasks.schema import Schema

# The log-odds by which a full residual action moves a discrete choice.
REACH_IN_LOG_ODDS = 5.0
# An action that the clone finds this many times rarer than its favourite is as good as never taken.
_RAREST = 40.0
_RULED_OUT = -1e4


class MixedActions(ActionBox):
    """Actions of which some, or all, are discrete."""

    def __init__(self, low: ArrayLike, high: ArrayLike, schema: Schema) -> None:
        super().__init__(low, high)
        self.schema, self.continuous = schema, schema.continuous_actions
        self._sizes = [len(self.continuous), *schema.group_sizes]
        for number, group in enumerate(schema.action_groups):
            table = torch.tensor(list(product(*(schema.actions[index].codes for index in group))))
            self.register_buffer(f"_group_{number}", table, persistent=False)
        for index, column in enumerate(schema.actions):
            self.register_buffer(f"_codes_{index}", torch.tensor(column.codes), persistent=False)
        places = [*self.continuous, *(index for group in schema.action_groups for index in group)]
        self._order = [places.index(index) for index in range(len(places))]

    def forward(self, actions: Tensor) -> Tensor:
        """[..., act] -> features [..., action_width]. A discrete action counts as its nearest value."""
        parts = [super().forward(actions)[..., self.continuous]]
        for index, column in enumerate(self.schema.actions):
            if count := len(column.codes):
                chosen = self._place(actions, index)[..., None] == torch.arange(count, device=actions.device)
                parts.append(2 * (chosen.float() - 1 / count))
        return torch.cat(parts, -1)

    def indices(self, actions: Tensor) -> Tensor:
        """[..., act] -> [..., groups]: which of its group's combinations each is."""
        found = []
        for group in self.schema.action_groups:
            number = torch.zeros_like(actions[..., 0], dtype=torch.int64)
            for index in group:
                number = number * len(self.schema.actions[index].codes) + self._place(actions, index)
            found.append(number)
        return torch.stack(found, -1)

    def choices(self, actions: Tensor) -> Tensor:
        groups = zip(self.indices(actions).unbind(-1), self.schema.group_sizes, strict=True)
        scores = [2.0 * torch.nn.functional.one_hot(index, size) - 1 for index, size in groups]
        return torch.cat([super().forward(actions)[..., self.continuous], *scores], -1)

    def restore(self, choices: Tensor) -> Tensor:
        units, *groups = choices.split(self._sizes, -1)
        low, high = self.low[self.continuous], self.high[self.continuous]
        parts = [low + (units.clamp(-1, 1) + 1) * (high - low) / 2]
        parts += [
            getattr(self, f"_group_{number}")[scores.argmax(-1)] for number, scores in enumerate(groups)
        ]
        return torch.cat(parts, -1)[..., self._order]

    def corrected(self, prior: Tensor, residual: Tensor) -> Tensor:
        """No residual action can reach a discrete one that the clone as good as never takes."""
        (units, *groups), (shift, *shifts) = (part.split(self._sizes, -1) for part in (prior, residual))
        parts = [units + shift]
        for log_chances, scores in zip(groups, shifts, strict=True):
            is_rare = (log_chances.amax(-1, keepdim=True) - log_chances).exp() > _RAREST
            parts.append(torch.where(is_rare, _RULED_OUT, log_chances + REACH_IN_LOG_ODDS * scores))
        return torch.cat(parts, -1)

    def noised(self, prior: Tensor, levels: Tensor, generator: torch.Generator | None) -> Tensor:
        """Discrete actions are drawn with the clone's own chances."""
        uniform = torch.rand(prior.shape, generator=generator, device=prior.device).clamp_(min=1e-12)
        drawn, size = prior - uniform.log_().neg_().log_(), len(self.continuous)
        return torch.cat([super().noised(prior[..., :size], levels, generator), drawn[..., size:]], -1)

    def _place(self, actions: Tensor, index: int) -> Tensor:
        places: Tensor = (actions[..., index, None] - getattr(self, f"_codes_{index}")).abs().argmin(-1)
        return places


def action_coder(low: ArrayLike, high: ArrayLike, schema: Schema) -> ActionBox:
    return MixedActions(low, high, schema) if schema.action_groups else ActionBox(low, high)
