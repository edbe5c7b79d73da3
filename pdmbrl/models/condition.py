"""The formula of `allowed`, as a measure of how far an action is from keeping it.

A test on an unknown value holds neither way, so its negation fails too. Each number carries a bound on what
float32 has done to it, and an amount keeps that far clear of its limit.
"""

import ast
import math
import re
from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pdmbrl.tasks.formula import (
    FUNCTIONS,
    OBSERVED,
    OPERATORS,
    TAKEN,
    Formula,
    Place,
    amounts_of,
    as_equalities,
)
from pdmbrl.tasks.schema import Schema

# A shortfall is 0 where the condition holds. It is `_BARELY` where it does so only within rounding.
_BARELY, LEAST_SHORTFALL, HOPELESS = 1e-30, 1e-20, 1e30
# Of a number's size: a few times what float32 can lose in one step.
_ROUNDING = 2.0**-21
_EXACT = {"min", "max", "abs"}
_NEGATED = {ast.Lt: ast.GtE, ast.LtE: ast.Gt, ast.Eq: ast.NotEq}
_NEGATED |= {second: first for first, second in _NEGATED.items()}
_STEP = 0


class _Number(NamedTuple):
    value: Tensor
    """NaN where it is unknown."""
    error: Tensor | None = None


class _Node(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[int, ...]
    moves: bool
    """Whether it depends on a continuous action."""
    is_smooth: bool
    """Whether a hair's change of an action changes it by a hair."""


class Condition:
    """Making one raises `UserError` for any mistake in the `text`.

    Attributes:
        places: The columns that it names.
        unlisted: Each value that it names and that its column does not list.
        widest: The most values that a cell is looked up among.
        whole: The places of the continuous actions that are whole numbers.
    """

    def __init__(self, text: str, schema: Schema) -> None:
        self._formula = Formula(text, schema, "allowed", (OBSERVED, TAKEN))
        self.text, self.error = text, self._formula.error
        if "#" in re.sub(r"`.*?`|'.*?'|\".*?\"", "", text):
            raise self.error("has a #, which would hide all that follows it. Leave the comment out")
        self.places: set[Place] = set()
        self.unlisted: list[tuple[Place, object]] = []
        self.widest = 0
        self.whole = set(schema.action_space.whole_columns() if schema.action_space else ())
        self._nodes = [_Node(tuple, (), False, False)]
        self._limits: list[tuple[int, int]] = []
        # A part of the tree may be needed both ways, and is then compiled only once for each.
        self._test, self._number = cache(self._compiled_test), cache(self._compiled_number)
        self._root = self._test(self._formula.tree, True)
        if not _is_test(self._formula.tree) and not isinstance(self._formula.tree, ast.Name | ast.IfExp):
            raise self.error("gives a number, and must be true or false. Compare it, as in 'dose <= 5'")
        if not self.actions:
            raise self.error(f"names no action. Say what {schema.actions[0].name} may be")

    @property
    def actions(self) -> list[int]:
        return sorted(place.at for place in self.places if place.part == TAKEN)

    @property
    def size(self) -> int:
        return len(self._nodes)

    @property
    def most_limits(self) -> int:
        """That `limits` can give for one action."""
        return 3 * len(self._limits)

    def values(self, frames: Tensor, actions: Sequence[Tensor], earlier: Sequence[Any] = ()) -> list[Any]:
        """Of every part, for `frames` [..., columns] and each action [..., 1] or [..., candidates].

        What no continuous action changes is taken from the `earlier` values, if there are any.
        """
        found: list[Any] = [(frames, actions)]
        for place, node in enumerate(self._nodes[1:], 1):
            is_known = earlier and not node.moves
            found.append(earlier[place] if is_known else node.function(*(found[at] for at in node.arguments)))
        return found

    def shortfall(self, values: Sequence[Any]) -> Tensor:
        """[..., candidates]. Below `LEAST_SHORTFALL` the condition holds, and at 0 with room for rounding."""
        shortfall: Tensor = values[self._root]
        return shortfall

    def limits(self, values: Sequence[Any], action: int) -> list[Tensor]:
        """All that the continuous `action` is compared with, and the amounts just to either side."""
        found = []
        for value, error in (values[other] for at, other in self._limits if at == action):
            found += [value] if error is None else [value, value - 1.5 * error, value + 1.5 * error]
        return found

    def _add(self, function: Callable[..., Any], *arguments: int, may_be_smooth: bool = False) -> int:
        nodes = [self._nodes[at] for at in arguments]
        is_smooth = may_be_smooth and any(node.is_smooth for node in nodes)
        self._nodes.append(_Node(function, arguments, any(node.moves for node in nodes), is_smooth))
        return len(self._nodes) - 1

    def _compiled_test(self, node: ast.expr, wanted: bool) -> int:
        """The shortfall from its being `wanted`."""

        def joined(needs_all: bool, parts: Sequence[ast.expr]) -> int:
            return self._add(_all if needs_all == wanted else _any, *(self._test(p, wanted) for p in parts))

        match node:
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return self._test(operand, not wanted)
            case ast.BoolOp(op=op, values=parts):
                return joined(isinstance(op, ast.And), parts)
            case ast.BinOp(left=left, op=ast.BitAnd() | ast.BitOr() as op, right=right):
                return joined(isinstance(op, ast.BitAnd), [left, right])
            case ast.IfExp(test=test, body=body, orelse=orelse):
                yes, no = self._test(test, True), self._test(test, False)
                first, second = self._test(body, wanted), self._test(orelse, wanted)
                ways = (yes, first), (no, second), (first, second)
                return self._add(_any, *(self._add(_all, *way) for way in ways))
            case ast.Call(func=ast.Name(id="missing"), args=[column]):
                return self._add(lambda codes: _unless(codes.isnan() == wanted), self._codes(column))
            case ast.Compare() if either := as_equalities(node):
                return self._test(either, wanted)
            case ast.Compare(left=left, ops=[op], comparators=[right]):
                kind = type(op) if wanted else _NEGATED[type(op)]
                if named := self._formula.named_value(node):
                    return self._named_test(*named, is_equal=kind is ast.Eq)
                return self._comparison(kind, left, right)
            case ast.Compare(left=left, ops=ops, comparators=rest):
                pairs = zip(ops, pairwise([left, *rest]), strict=True)
                return joined(True, [ast.Compare(first, [op], [second]) for op, (first, second) in pairs])
        return self._comparison(ast.NotEq if wanted else ast.Eq, node, ast.Constant(0))

    def _named_test(self, place: Place, value: object, is_equal: bool) -> int:
        column, codes = place.column, self._cells(place)
        if (code := column.code_of(value)) != column.other or not column.is_category:
            return self._add(lambda x: _unless(x == code if is_equal else (x != code) & ~x.isnan()), codes)
        # A cell that is not listed either may be that very value.
        self.unlisted.append((place, value))
        self.widest = max(self.widest, len(column.codes))
        return self._add(lambda x: _unless(_matches(x, column.codes).any(-1) & (not is_equal)), codes)

    def _comparison(self, kind: type, *sides: ast.expr) -> int:
        if any(isinstance(side, ast.BinOp) and _is_test(side) for side in sides):
            raise self.error("has & or | inside a comparison, since they bind first. Write `and` and `or`")
        left, right = map(self._number, sides)
        for side, other in zip(sides, (right, left), strict=True):
            if isinstance(side, ast.Name) and (place := self._formula.place_of(side)).part == TAKEN:
                self._limits.append((place.at, other))
        nodes = self._nodes[left], self._nodes[right]
        is_smooth = any(node.is_smooth for node in nodes)
        # Rounding keeps the order of two numbers that are as they were written.
        has_errors = is_smooth or not all(isinstance(side, ast.Name | ast.Constant) for side in sides)
        compare = partial(_compared, kind, has_errors, is_smooth, any(node.moves for node in nodes))
        return self._add(compare, left, right)

    def _compiled_number(self, node: ast.expr) -> int:
        def applied(function: Callable[..., Tensor], is_exact: bool, *parts: ast.expr) -> int:
            numbers = map(self._number, parts)
            return self._add(partial(_applied, function, is_exact), *numbers, may_be_smooth=True)

        def truth(test: ast.expr) -> int:
            return self._add(_truth, self._test(test, True), self._test(test, False))

        match node:
            case _ if _is_test(node):
                return truth(node)
            case ast.Constant(value=int() | float() as number):
                return self._add(partial(_constant, float(number)), _STEP)
            case ast.UnaryOp(op=op, operand=operand):
                return applied(OPERATORS[type(op)], True, operand)
            case ast.BinOp(left=left, op=op, right=right):
                return applied(OPERATORS[type(op)], False, left, right)
            case ast.IfExp(test, body, orelse) | ast.Call(ast.Name("where"), [test, body, orelse]):
                branches = self._number(body), self._number(orelse)
                return self._add(_selected, truth(test), *branches, may_be_smooth=True)
            case ast.Call(func=ast.Name(id=name), args=arguments):
                return applied(FUNCTIONS[name][0], name in _EXACT, *arguments)
        column, part, _ = self._formula.place_of(node)
        if part == TAKEN and column.is_category and not column.has_names:
            return self._add(_rounded, self._codes(node))
        if column.is_category:
            self.widest = max(self.widest, len(column.codes))
            amounts = partial(_listed_amounts, column.codes, amounts_of(column) or ())
            return self._add(amounts, self._codes(node))
        return self._add(_Number if part == TAKEN else _rounded, self._codes(node), may_be_smooth=True)

    def _codes(self, node: ast.expr) -> int:
        return self._cells(self._formula.place_of(node))

    def _cells(self, place: Place) -> int:
        self.places.add(place)
        column, part, at = place
        if part == OBSERVED:
            return self._add(lambda step: step[0][..., at : at + 1], _STEP)
        moves = not column.is_category
        self._nodes.append(_Node(lambda step: step[1][at], (_STEP,), moves, moves and at not in self.whole))
        return len(self._nodes) - 1


def _is_test(node: ast.expr) -> bool:
    match node:
        case ast.Compare() | ast.BoolOp() | ast.UnaryOp(op=ast.Not()) | ast.Call(func=ast.Name(id="missing")):
            return True
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd | ast.BitOr)


def _all(*shortfalls: Tensor) -> Tensor:
    return reduce(torch.add, shortfalls).clamp(max=HOPELESS)


def _any(*shortfalls: Tensor) -> Tensor:
    return reduce(torch.minimum, shortfalls)


def _unless(holds: Tensor) -> Tensor:
    return torch.where(holds, 0.0, HOPELESS)


def _compared(
    kind: type, has_errors: bool, is_smooth: bool, moves: bool, left: _Number, right: _Number
) -> Tensor:
    gap = right.value - left.value if kind in (ast.Lt, ast.LtE) else left.value - right.value
    errors = [side.error for side in (left, right) if side.error is not None and has_errors]
    error = reduce(torch.add, errors) if errors else 0.0
    if kind is ast.Eq:
        gap, error = -gap.abs(), 0.0
    gap = gap.abs() if kind is ast.NotEq else gap
    holds = gap > error if kind in (ast.Lt, ast.Gt, ast.NotEq) else gap >= 0
    if not moves:
        return _unless(holds)
    missed = error - gap
    missed = torch.where(missed.isnan(), HOPELESS, missed.clamp(LEAST_SHORTFALL, HOPELESS))
    return torch.where(holds, torch.where(gap >= error, 0.0, _BARELY) if is_smooth else 0.0, missed)


def _truth(yes: Tensor, no: Tensor) -> _Number:
    return _Number(torch.where(yes == 0, 1.0, torch.where(no == 0, 0.0, math.nan)))


def _selected(test: _Number, if_so: _Number, if_not: _Number) -> _Number:
    holds = test.value == 1
    value = torch.where(test.value.isnan(), math.nan, torch.where(holds, if_so.value, if_not.value))
    first, second = (torch.zeros_like(own) if error is None else error for own, error in (if_so, if_not))
    return _Number(value, torch.where(holds, first, second))


def _constant(number: float, step: tuple[Tensor, ...]) -> _Number:
    value = torch.full_like(step[0][..., :1], number)
    return _Number(value) if float(np.float32(number)) == number else _rounded(value)


def _rounded(value: Tensor) -> _Number:
    return _Number(value, _ROUNDING * value.abs())


def _matches(cells: Tensor, codes: Sequence[float]) -> Tensor:
    """[..., codes + 1]. Nothing matches the last, which is there for a category with no values."""
    return cells[..., None] == cells.new_tensor([*codes, math.nan])


def _listed_amounts(codes: Sequence[float], amounts: Sequence[float], cells: Tensor) -> _Number:
    matches = _matches(cells, codes)
    value = torch.where(matches.any(-1), (matches * cells.new_tensor([*amounts, 0.0])).sum(-1), math.nan)
    return _Number(value) if all(float(np.float32(x)) == x for x in amounts) else _rounded(value)


def _applied(function: Callable[..., Tensor], is_exact: bool, *numbers: _Number) -> _Number:
    values = [number.value for number in numbers]
    value = function(*values)
    errors = [] if is_exact else [_ROUNDING * value.abs()]
    for place, (own, error) in enumerate(numbers):
        if error is not None:
            errors.append((function(*values[:place], own + error, *values[place + 1 :]) - value).abs())
    # A power of NaN can be 1, and a runtime's minimum may pass it over.
    is_unknown = reduce(torch.logical_or, (own.isnan() for own in values))
    return _Number(torch.where(is_unknown, math.nan, value), reduce(torch.add, errors) if errors else None)
