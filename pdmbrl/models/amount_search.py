"""The continuous actions nearest to a policy's wish that keep a condition.

The search takes a fixed number of steps, so that an export can hold it. It only proposes: whether an action
is allowed is always the condition's own answer for the very numbers that are returned.
"""

import random
from collections.abc import Mapping, Sequence
from functools import cache, reduce
from typing import Any

import torch
from torch import Tensor

from pdmbrl.models.condition import HOPELESS, Condition

# Each round looks between the neighbours of the last one's best point, which ends at 5e-7 of the range.
_POINTS, _ROUNDS = 65, 4
_SCATTERED_POINTS = 256
# In ranges, how far each later round scatters them.
_SCATTERS = (0.3, 0.15, 0.06, 0.02, 0.005)


def most_points(condition: Condition) -> int:
    """That a round tries: scattered ones, or a grid with the limits, the bounds, a wish and a find."""
    return max(_SCATTERED_POINTS, _POINTS + condition.most_limits + 4)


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
            found |= {at: self._alone(at, found)}
        return found, self._condition.shortfall(self._values(found))

    def _alone(self, at: int, others: Mapping[int, Tensor]) -> Tensor:
        """The amount with the least shortfall and, among those, the nearest. The `others` stay as found."""
        low, high, wish = self._low[at], self._high[at], self._wish[at]
        marks = self._marks(at, self._values(others) if others else self._known)
        marks += [others[at]] if others else []
        best, reach = torch.zeros_like(wish) + (low + high) / 2, (high - low) / 2
        for _ in range(_ROUNDS):
            # The marks come first, so that they win a tie.
            points = self._bounded(at, torch.cat([*marks, best + reach * self._grid], -1))
            shortfall = self._condition.shortfall(self._values({**others, at: points}))
            best = points.gather(-1, _best(shortfall, (points - wish).abs()))
            reach = reach * (2 / (_POINTS - 1))
        return best

    def _together(self, amounts: Sequence[int]) -> dict[int, Tensor]:
        """The best of scattered points, which each round draws closer around the last one's best."""
        spans, points = (self._high - self._low).clamp(min=1e-12), {}
        for at in amounts:
            marks = self._marks(at, self._known)
            grid = torch.zeros_like(marks[0]) + self._low[at] + spans[at] * (self._grid + 1) / 2
            points[at] = torch.cat([*marks, grid], -1)[..., list(_picks(at, len(marks)))]
        for reach in (*_SCATTERS, 0.0):
            points = {at: self._bounded(at, own) for at, own in points.items()}
            squares = [((own - self._wish[at]) / spans[at]).square() for at, own in points.items()]
            place = _best(self._condition.shortfall(self._values(points)), reduce(torch.add, squares))
            best = {at: own.gather(-1, place) for at, own in points.items()}
            points = {
                at: own + reach * spans[at] * own.new_tensor(_offsets(at))
                for at, own in best.items()
                if reach
            }
        return best

    def _marks(self, at: int, known: Sequence[Any]) -> list[Tensor]:
        """The amounts that a grid would only come close to."""
        wish, limits = self._wish[at], self._condition.limits(known, at)
        bounds = [bound[at].expand_as(wish) for bound in (self._low, self._high)]
        return [wish, *(torch.where(limit.isnan(), wish, limit) for limit in limits), *bounds]

    def _bounded(self, at: int, amounts: Tensor) -> Tensor:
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
    picked = (kinds[int(draw() * len(kinds))] for _ in range(_SCATTERED_POINTS))
    return tuple(first + int(draw() * count) for first, count in picked)


@cache
def _offsets(action: int) -> tuple[float, ...]:
    """From -1 to 1 for each scattered point. The first, and some others, leave this action as it is."""
    draw = random.Random(action).random
    return (0.0, *((2 * draw() - 1) * (draw() < 0.8) for _ in range(_SCATTERED_POINTS - 1)))
