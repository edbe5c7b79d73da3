"""The continuous actions nearest to a policy's wish that keep a condition.

The search takes a fixed number of steps, so that an export can hold it. It only proposes: whether an action
is allowed is always the condition's own answer for the very numbers that are returned.
"""

import random
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from pdmbrl.models.condition import HOPELESS, Condition

# Each round looks between the neighbours of the last one's best point, which ends at 5e-7 of the range.
_POINTS, _ROUNDS = 65, 4
SCATTERED_POINTS = 256


class AmountSearch:
    """For `frames` [..., columns] and each action's `wish` [..., 1], between `low` and `high` [act]."""

    def __init__(
        self, condition: Condition, frames: Tensor, wish: Sequence[Tensor], low: Tensor, high: Tensor
    ) -> None:
        self._condition, self._frames, self._wish = condition, frames, wish
        self._low, self._high = low, high
        self._known = condition.values(frames, wish)
        self._grid = frames.new_tensor([2 * point / (_POINTS - 1) - 1 for point in range(_POINTS)])

    def nearest(self, amounts: Sequence[int]) -> tuple[dict[int, Tensor], Tensor]:
        """The actions at the places `amounts`, and their shortfall: each [..., 1]."""
        found = self._together(amounts) if amounts[1:] else {}
        for at in amounts:
            found |= self._alone(at, found)
        return found, self._condition.shortfall(self._values(found))

    def _alone(self, at: int, others: dict[int, Tensor]) -> dict[int, Tensor]:
        """One amount moves, and the `others` that were found stay."""
        marks = self._marks(at, self._values(others) if others else self._known)
        marks += [others[at]] if others else []
        bounds = self._low[at], self._high[at]
        return self._along(lambda amount: others | {at: amount}, bounds, self._wish[at], marks)

    def _together(self, amounts: Sequence[int]) -> dict[int, Tensor]:
        """The best of some scattered points, moved straight towards the wish."""
        points, distance = {}, torch.zeros_like(self._wish[amounts[0]])
        for at in amounts:
            low, high, marks = self._low[at], self._high[at], self._marks(at, self._known)
            grid = torch.zeros_like(marks[0]) + (low + high) / 2 + (high - low) / 2 * self._grid
            options = torch.cat([*marks, grid], -1).clamp(low, high)
            points[at] = self._whole(at, options[..., list(_picks(at, len(marks)))])
            distance = distance + ((points[at] - self._wish[at]) / (high - low).clamp(min=1e-12)).square()
        best = _best(self._condition.shortfall(self._values(points)), distance)
        start = {at: own.gather(-1, best) for at, own in points.items()}
        ends = torch.zeros_like(start[amounts[0]]), torch.ones_like(start[amounts[0]])
        return self._along(
            lambda share: {at: own + share * (self._wish[at] - own) for at, own in start.items()},
            ends,
            ends[1],
            ends,
        )

    def _along(
        self,
        line: Callable[[Tensor], Mapping[int, Tensor]],
        bounds: tuple[Tensor, Tensor],
        target: Tensor,
        marks: Sequence[Tensor],
    ) -> dict[int, Tensor]:
        """The point of the `line` with the least shortfall and, among those, the nearest to the `target`."""

        def actions(places: Tensor) -> dict[int, Tensor]:
            return {at: self._whole(at, own) for at, own in line(places).items()}

        low, high = bounds
        best, reach = torch.zeros_like(target) + (low + high) / 2, (high - low) / 2
        for _ in range(_ROUNDS):
            # The marks come first, so that they win a tie.
            places = torch.cat([*marks, best + reach * self._grid], -1).clamp(low, high)
            shortfall = self._condition.shortfall(self._values(actions(places)))
            best = places.gather(-1, _best(shortfall, (places - target).abs()))
            reach = reach * (2 / (_POINTS - 1))
        return actions(best)

    def _marks(self, at: int, known: Sequence[Any]) -> list[Tensor]:
        """The amounts that a grid would only come close to."""
        wish, limits = self._wish[at], self._condition.limits(known, at)
        bounds = [bound[at].expand_as(wish) for bound in (self._low, self._high)]
        return [wish, *(torch.where(limit.isnan(), wish, limit) for limit in limits), *bounds]

    def _whole(self, at: int, amounts: Tensor) -> Tensor:
        amounts = amounts.round() if at in self._condition.whole else amounts
        return amounts.clamp(self._low[at], self._high[at])

    def _values(self, changed: Mapping[int, Tensor]) -> list[Any]:
        actions = [changed.get(at, own) for at, own in enumerate(self._wish)]
        return self._condition.values(self._frames, actions, self._known)


def _best(shortfall: Tensor, distance: Tensor) -> Tensor:
    is_least = shortfall <= shortfall.amin(-1, keepdim=True)
    return torch.where(is_least, distance, HOPELESS).argmin(-1, keepdim=True)


@cache
def _picks(action: int, marks: int) -> tuple[int, ...]:
    """For each scattered point, a place among the marks and the grid: often the wish, or another mark."""
    draw = random.Random(action).random
    kinds = [(0, 1), (0, marks), (marks, _POINTS), (marks, _POINTS)]
    picked = (kinds[int(draw() * len(kinds))] for _ in range(SCATTERED_POINTS))
    return tuple(first + int(draw() * count) for first, count in picked)
