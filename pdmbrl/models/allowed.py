"""What a policy may do: the formula of `allowed`, and the action masks. It works over any policy's wish."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import product

import torch
from torch import Tensor

from pdmbrl.common.errors import UserError
from pdmbrl.models.amount_search import AmountSearch, most_points
from pdmbrl.models.condition import HOPELESS, LEAST_SHORTFALL, Condition
from pdmbrl.models.scalers import ActionBox
from pdmbrl.tasks.formula import OBSERVED
from pdmbrl.tasks.schema import Schema

# Of the actions that one formula names: the continuous ones, and the combinations of the discrete ones.
_MOST_AMOUNTS, _MOST_COMBINATIONS, _MOST_BESIDE_AMOUNTS = 8, 8192, 256
# That a search holds at once. A single row must fit.
_VALUES_AT_ONCE = 1 << 24
# That the searches of one set of made-up states may take in all, and the states that any rule gets.
_VALUES_IN_ALL, _FEWEST_STATES = 1 << 30, 64


class Allowed:
    """The best-scored discrete actions with which anything is allowed, and then the nearest amounts.

    Making one raises `UserError` for any mistake in the `text`.
    """

    def __init__(self, text: str | None, schema: Schema) -> None:
        self.text, self.schema = text, schema
        self.condition = None if text is None else Condition(text, schema)
        named, groups = self.condition.actions if self.condition else [], schema.action_groups
        joint = [number for number, group in enumerate(groups) if set(group) & set(named)]
        masked = [number for number, group in enumerate(groups) if set(group) & set(schema.masks)]
        self._blocks = [_Block(schema, joint, self.condition)] if self.condition else []
        self._blocks += [_Block(schema, [number], None) for number in masked if number not in joint]
        self.cost = sum(block.cost for block in self._blocks)
        """About the values that the search for one row works out."""

    def __reduce__(self) -> tuple[type, tuple[str | None, Schema]]:
        return Allowed, (self.text, self.schema)

    @classmethod
    def of(cls, text: str | None, schema: Schema) -> "Allowed | None":
        """None where everything is."""
        return cls(text, schema) if text is not None or schema.masks else None

    def __call__(self, box: ActionBox, frames: Tensor, wish: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Actions [rows, act], and [rows] booleans for whether any was allowed. If none was, they are not.

        `frames` are [rows, columns], with NaN for a blank. `scores` [rows, choice_dim] rank discrete actions.
        """
        found = []
        for block in self._blocks:
            wish, has_any = block.kept(box, frames, wish, scores)
            found.append(has_any)
        return wish, reduce(torch.logical_and, found)

    def has_any(self, box: ActionBox, frames: Tensor) -> Tensor:
        """[rows] booleans: whether the search finds an allowed action, from the middle of the bounds."""
        choices = frames.new_zeros(len(frames), self.schema.choice_dim)
        return self(box, frames, box.restore(choices), choices)[1]

    def refusal(self, frame: Tensor, where: str) -> UserError:
        """For a `frame` [columns] in which nothing is allowed."""
        flags = [at for places in self.schema.masks.values() for at in places]
        named = (
            sorted(at for _, part, at in self.condition.places if part == OBSERVED) if self.condition else []
        )
        columns, cells = self.schema.observations, frame.cpu().numpy()
        shown = {at: columns[at].values_of(cells[at : at + 1])[0] for at in (*named, *flags)}
        shown = {at: "blank" if math.isnan(cells[at]) else value for at, value in shown.items()}
        facts = [f"{columns[at].name} is {'not listed' if v is None else v!s}" for at, v in shown.items()]
        described = ", ".join(facts[:12])
        causes = [f"the rule {self.text!r}"] * (self.text is not None) + ["the action mask"] * bool(flags)
        remedies = ["Widen `allowed`"] * (self.text is not None) + ["Set a flag to 1"] * bool(flags)
        hint = " A blank permits nothing, and missing(COLUMN) tests for one."
        return UserError(
            f"No action is allowed {where}{f' ({described})' * bool(facts)}, under {' and '.join(causes)}. "
            f"{' or '.join(remedies).capitalize()}{', or correct those values' * bool(facts)}."
            + hint
            * any(math.isnan(cells[at]) for at in named)
        )


def affordable_states(allowed: Allowed | None) -> int:
    """The most made-up states at which to watch a policy that keeps this rule."""
    return max(_FEWEST_STATES, _VALUES_IN_ALL // (allowed.cost if allowed else 1))


class _Block:
    """Actions that are settled together: some `groups` of discrete ones, and the `condition`'s amounts."""

    def __init__(self, schema: Schema, groups: Sequence[int], condition: Condition | None) -> None:
        self._schema, self._groups, self._condition = schema, groups, condition
        self._amounts = [at for at in schema.continuous_actions if condition and at in condition.actions]
        count = math.prod(schema.group_sizes[number] for number in groups)
        if condition and len(self._amounts) > _MOST_AMOUNTS:
            raise condition.error(
                f"names more continuous actions than the limit of {_MOST_AMOUNTS}. Name fewer"
            )
        if condition and count > (most := _MOST_BESIDE_AMOUNTS if self._amounts else _MOST_COMBINATIONS):
            raise condition.error(
                f"names discrete actions with {count:,} combinations, and the limit is {most:,}. Name fewer"
            )

        def combinations(sizes: Sequence[int]) -> list[list[int]]:
            return [list(places) for places in zip(*product(*map(range, sizes)), strict=True)]

        discrete = [at for number in groups for at in schema.action_groups[number]]
        places = combinations([len(schema.actions[at].codes) for at in discrete])
        self._places = dict(zip(discrete, places, strict=True))
        self._in_group = combinations([schema.group_sizes[number] for number in groups])
        values = count
        if condition:
            values *= condition.size * (most_points(condition) if self._amounts else 1)
            if values > _VALUES_AT_ONCE:
                raise condition.error(f"is too long to try on {count:,} combinations of actions. Shorten it")
            # This follows the values that a run selects, after its charge, so it must refuse nothing.
            values += count * condition.widest
        self._rows = max(1, _VALUES_AT_ONCE // values)
        self._count, self.cost = count, values * max(len(self._amounts), 1)

    def kept(self, box: ActionBox, frames: Tensor, wish: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        if torch.compiler.is_exporting() or torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
            return self._best(box, frames, wish, scores)
        is_kept = torch.zeros_like(wish[:, 0], dtype=torch.bool)
        if self._condition and self._places.keys().isdisjoint(self._schema.masks):
            # Most wishes need no search.
            values = self._condition.values(frames, wish.split(1, -1))
            is_kept = self._condition.shortfall(values)[:, 0] == 0
        actions = wish.clone()
        for rows in (~is_kept).nonzero()[:, 0].split(self._rows):
            if len(rows):
                actions[rows], is_kept[rows] = self._best(box, frames[rows], wish[rows], scores[rows])
        return actions, is_kept

    def _best(self, box: ActionBox, frames: Tensor, wish: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Each combination of the discrete actions is tried, along a second axis."""
        schema, wished = self._schema, wish.split(1, -1)
        merit = distance = torch.zeros_like(wished[0]).expand(-1, self._count)
        is_allowed, tried = merit == 0, {}
        by_group = (
            scores[:, len(schema.continuous_actions) :].split(schema.group_sizes, -1) if self._groups else ()
        )
        for number, places in zip(self._groups, self._in_group, strict=True):
            merit = merit + by_group[number][:, places]
        for at, places in self._places.items():
            codes = schema.actions[at].codes
            tried[at] = wish.new_tensor([codes[place] for place in places]).expand_as(merit)
            distance = distance + (tried[at] - wished[at]).abs() / (codes[-1] - codes[0] or 1.0)
            if flags := schema.masks.get(at):
                is_allowed = is_allowed & (frames[:, [flags[place] for place in places]] == 1)
        if self._condition:
            actions = [tried.get(at, own.expand_as(merit))[..., None] for at, own in enumerate(wished)]
            search = AmountSearch(self._condition, frames[:, None], actions, box.low, box.high)
            amounts, shortfall = search.nearest(self._amounts)
            tried |= {at: amount[..., 0] for at, amount in amounts.items()}
            is_allowed = is_allowed & (shortfall[..., 0] < LEAST_SHORTFALL)
        merit = torch.where(is_allowed, merit, -HOPELESS)
        is_best = merit >= merit.amax(-1, keepdim=True)
        best = torch.where(is_best, distance, HOPELESS).argmin(-1, keepdim=True)
        chosen = [tried[at].gather(-1, best) if at in tried else own for at, own in enumerate(wished)]
        return torch.cat(chosen, -1), is_allowed.float().gather(-1, best)[:, 0] == 1
