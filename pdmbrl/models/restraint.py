"""A shift of any policy's choices, away from the actions that raised a limited column in the logs."""

import torch
from torch import Tensor, nn

from pdmbrl.models.costs import Costs
from pdmbrl.models.improvement import FURTHEST_ACTION, by_block, is_untried, regressors, tried_spreads
from pdmbrl.tasks.schema import Schema

# In log-odds. It is too little to bring back an action that the policy has ruled out.
_LARGEST_SHIFT = 1e3


class Restraint(nn.Module):
    """Each choice moves as far as a price on the columns outweighs the square of the move.

    Attributes:
        calibration: [regressors, choice_dim]. With `spreads` [amounts], as in an `Improvement`.
        shifts: [regressors, choice_dim], in spreads of an amount, or in log-odds.
        curvatures: [amounts]: how hard a cost that bends upwards draws each towards the logged mean.
        pull: What is added to all of those, whatever the prices. At 1 it halves an amount's departure.
    """

    calibration: Tensor
    shifts: Tensor
    curvatures: Tensor
    pull: Tensor
    spreads: Tensor

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self.schema = schema
        for name in ("calibration", "shifts"):
            self.register_buffer(
                name, torch.zeros(1 + schema.state_width + schema.choice_dim, schema.choice_dim)
            )
        for name in ("curvatures", "spreads"):
            self.register_buffer(name, torch.zeros(len(schema.continuous_actions)))
        self.register_buffer("pull", torch.zeros(()))

    @classmethod
    def of(cls, costs: Costs, prices: Tensor, pull: float) -> "Restraint":
        """`prices` [columns] are about the spreads by which each column moves an amount."""
        restraint = cls(costs.schema).to(costs.shrunk.device)
        priced = (prices / costs.effect_sizes().clamp(min=1e-100)) @ costs.shrunk
        slopes, curvatures = costs.slopes_and_curvatures(priced)
        restraint.calibration.copy_(costs.calibration)
        restraint.shifts.copy_(-slopes)
        restraint.curvatures.copy_(2 * curvatures.clamp(min=0))
        restraint.pull.fill_(pull)
        restraint.spreads.copy_(costs.spreads)
        return restraint

    def forward(self, encoded: Tensor, clone: Tensor, choices: Tensor) -> Tensor:
        """The `choices` [rows, choice_dim] at the `encoded` states, where those are the `clone`'s."""
        inputs = regressors(encoded, clone, self.schema)
        amounts, groups = [], []
        for part in (choices, inputs @ self.shifts, clone, inputs @ self.calibration):
            first, *rest = by_block(part, self.schema)
            amounts.append(first)
            groups.append(rest)
        parts = [self._scores(*group) for group in zip(*groups, strict=True)]
        return torch.cat([self._amounts(*amounts), *parts] if len(self.spreads) else parts, -1)

    def _amounts(self, wished: Tensor, shifts: Tensor, cloned: Tensor, calibrated: Tensor) -> Tensor:
        """None goes further from the logged mean than the logs reach, unless it was there already."""
        usual, tried = cloned + calibrated, tried_spreads(self.spreads)
        moved = wished.clamp(-1, 1) - usual
        reach = torch.maximum(moved.abs(), FURTHEST_ACTION * tried)
        return usual + torch.maximum(
            torch.minimum((moved + shifts * tried) / (1 + (self.pull + self.curvatures).abs()), reach), -reach
        )

    def _scores(self, wished: Tensor, shifts: Tensor, cloned: Tensor, calibrated: Tensor) -> Tensor:
        """An action that the logs never tried only seems to cost little, so it gains on no other."""
        shifts = (shifts - shifts.amax(-1, keepdim=True)).clamp(min=-_LARGEST_SHIFT)
        is_a_guess = is_untried(cloned, calibrated.softmax(-1))
        return wished + torch.where(is_a_guess, shifts.amin(-1, keepdim=True), shifts)
