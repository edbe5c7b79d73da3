"""A formula over columns, such as a known reward. It is parsed into tensor operations, and never run."""

from __future__ import annotations

import ast
import difflib
import math
import operator
import re
from collections.abc import Callable, Collection
from functools import reduce
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

from pdmbrl.common.errors import UserError
from pdmbrl.config.limits import MAX_FORMULA_LENGTH, MAX_FORMULA_NESTING
from pdmbrl.tasks.schema import Column, Schema
from pdmbrl.tasks.spelling import YES_NO, folded

if TYPE_CHECKING:  # `inspect` checks a formula, and does not wait for torch.
    from torch import Tensor

Term = Callable[[tuple["Tensor", ...]], "Tensor"]
"""(observations, actions, next observations), each [rows, columns], and rewards [rows, 1] -> [rows]."""

OBSERVED, TAKEN, NEXT, EARNED = range(4)


class Place(NamedTuple):
    """Where a formula finds a column: in which `part` of a step, and `at` which index."""

    column: Column
    part: int
    at: int


def _method(name: str) -> Callable[..., Any]:
    return lambda first, *others: getattr(first, name)(*others)


OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.Mod: operator.mod,
    ast.FloorDiv: operator.floordiv,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    **dict.fromkeys((ast.And, ast.BitAnd), _method("logical_and")),
    **dict.fromkeys((ast.Or, ast.BitOr), _method("logical_or")),
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: _method("logical_not"),
}
# Each with the fewest and the most arguments that it takes.
FUNCTIONS: dict[str, tuple[Callable[..., Tensor], int, int]] = {
    "min": (lambda *values: reduce(_method("minimum"), values), 2, 32),
    "max": (lambda *values: reduce(_method("maximum"), values), 2, 32),
    "where": (lambda test, if_so, if_not: if_so.where(test != 0, if_not), 3, 3),
    **{name: (_method(name), 1, 1) for name in ("abs", "sqrt", "exp", "log", "sin", "cos")},
}


class Formula:
    """`text`, over those columns of `schema` that are in these `parts` of a step.

    Making one raises `UserError` for any mistake in it, and the message names the `key`.
    """

    def __init__(
        self,
        text: str,
        schema: Schema,
        key: str = "reward_formula",
        parts: Collection[int] = (OBSERVED, TAKEN, NEXT, EARNED),
    ) -> None:
        self.text, self._schema, self._key, self._parts = text, schema, key, parts
        if len(text) > MAX_FORMULA_LENGTH:
            raise self.error(f"is longer than the limit of {MAX_FORMULA_LENGTH:,} characters. Shorten it")
        self._quoted: dict[str, str] = {}
        self.looks_ahead = self.names_reward = False
        try:
            source = re.sub(r"`([^`]*)`", self._stand_in, text)
            tree = ast.parse(" ".join(source.replace("\N{MINUS SIGN}", "-").split()), mode="eval")
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise self.error(
                "cannot be read. Write it as in '-price * power' or \"dose <= 5 or plan == 'gold'\", with a "
                "name that has blanks in `backticks`"
            ) from None
        self.tree = tree.body
        self._term = self._compiled(self.tree, 0)

    def __call__(
        self, observations: Tensor, actions: Tensor, next_observations: Tensor, rewards: Tensor | None = None
    ) -> Tensor:
        """[rows], perhaps not finite. The logged `rewards` [rows] count as 0 where they are left out."""
        earned = observations.new_zeros(observations.shape[0], 1) if rewards is None else rewards[:, None]
        return self._term((observations, actions, next_observations, earned))

    def check_reward(self, has_reward: bool) -> None:
        """Refuse to name a reward that the logs, or the world model, do not have."""
        if self.names_reward and not has_reward:
            raise self.error(
                "names reward, but there is no logged reward. Give columns.reward, in a run that reads the "
                "logs: a world model has none if its own run's formula did not name it"
            )

    def error(self, problem: str) -> UserError:
        return UserError(f"{self._key} {problem}.")

    def _stand_in(self, match: re.Match[str]) -> str:
        name = f"_quoted_{len(self._quoted)}"
        self._quoted[name] = match[1]
        return name

    def _compiled(self, node: ast.expr, depth: int) -> Term:
        if depth > MAX_FORMULA_NESTING:
            raise self.error(f"is nested past the limit of {MAX_FORMULA_NESTING} levels. Flatten it")

        def applied(function: Callable[..., Tensor], *parts: ast.expr) -> Term:
            terms = [self._compiled(part, depth + 1) for part in parts]
            return lambda step: function(*(term(step) for term in terms)).float()

        match node:
            case ast.Constant(value=int() | float() as number) if abs(number) < 1e38:
                return lambda step: step[OBSERVED].new_full(step[OBSERVED].shape[:1], float(number))
            case ast.Name() | ast.Attribute():
                return self._amounts(node)
            case ast.UnaryOp(op=op, operand=operand) if type(op) in OPERATORS:
                return applied(OPERATORS[type(op)], operand)
            case ast.BinOp(op=ast.BitXor()):
                raise self.error("uses ^. Write a power as **")
            case ast.BinOp(left=left, op=op, right=right) if type(op) in OPERATORS:
                return applied(OPERATORS[type(op)], left, right)
            case ast.BoolOp(op=both, values=values):
                return applied(lambda *tests: reduce(OPERATORS[type(both)], tests), *values)
            case ast.IfExp(test=test, body=body, orelse=orelse):
                return applied(FUNCTIONS["where"][0], test, body, orelse)
            case ast.Compare() if either := as_equalities(node):
                return self._compiled(either, depth + 1)
            case ast.Compare(ops=[test]) if named := self.named_value(node):
                return self._named_test(OPERATORS[type(test)], *named)
            case ast.Compare(left=left, ops=ops, comparators=rest) if all(
                type(op) in OPERATORS for op in ops
            ):
                return applied(_chained([OPERATORS[type(op)] for op in ops]), left, *rest)
            case ast.Call(func=ast.Name(id="missing"), args=[argument], keywords=[]):
                codes = _codes(self.place_of(argument))
                return lambda step: codes(step).isnan().float()
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if name in FUNCTIONS:
                function, fewest, most = FUNCTIONS[name]
                if not fewest <= len(arguments) <= most:
                    raise self.error(f"gives {name} {len(arguments)} arguments. Give it {fewest}")
                return applied(function, *arguments)
        raise self.error(
            f"holds something that is not allowed, at character {node.col_offset + 1}. Use numbers, columns, "
            f"{'next.COLUMN, ' * (NEXT in self._parts)}arithmetic, comparisons, in, and, or, not, and "
            f"{', '.join(FUNCTIONS)}, missing"
        )

    def named_value(self, node: ast.Compare) -> tuple[Place, object] | None:
        """The column and the value of a test such as `plan == 'gold'`. None for any other comparison.

        A number names a value beside names or identifiers, which float32 may not tell apart.
        """
        if len(node.ops) > 1 or not isinstance(node.ops[0], ast.Eq | ast.NotEq):
            return None
        side, value = sorted((node.left, *node.comparators), key=lambda side: isinstance(side, ast.Constant))
        if not (isinstance(value, ast.Constant) and isinstance(value.value, str | int | float)):
            return None
        is_column = isinstance(side, ast.Name | ast.Attribute)
        if isinstance(value.value, str) or (is_column and self.place_of(side).column.has_names):
            return self.place_of(side), value.value
        return None

    def _named_test(self, test: Callable[..., Tensor], place: Place, value: object) -> Term:
        column, term = place.column, _codes(place)
        if not column.is_category and folded(str(value)) not in YES_NO:
            raise self.error(f"compares {column.name} with a name. Add it to columns.categorical")
        code = column.code_of(value)
        if code == column.other and place.part == TAKEN:
            raise self.error(f"compares {column.name} with {value!r}. Use one of its action_values")
        # A value that is not listed is no other unlisted value either.
        wanted = math.nan if code == column.other else code
        return lambda step: test(term(step), wanted).float()

    def _amounts(self, node: ast.expr) -> Term:
        place = self.place_of(node)
        column, codes = place.column, _codes(place)
        if not column.has_names:
            return codes
        if (listed := amounts_of(column)) is None:
            example = f"{column.name} == '{column.codec.own_values[0]}'"
            raise self.error(f"does arithmetic on names. Compare them, as in {example}")
        numbers = [*listed, math.nan if isinstance(column.codec.own_values[0], str) else column.other]
        return lambda step: step[OBSERVED].new_tensor(numbers)[codes(step).nan_to_num(column.other).long()]

    def place_of(self, node: ast.expr) -> Place:
        """Of the column that `node` names."""
        schema = self._schema
        match node:
            case ast.Name(id=name):
                parts = {OBSERVED: schema.observations, TAKEN: schema.actions}
            case ast.Attribute(value=ast.Name(id="next"), attr=name) if NEXT in self._parts:
                parts, self.looks_ahead = {NEXT: schema.observations}, True
            case _:
                ahead = ", or next.COLUMN" * (NEXT in self._parts)
                raise self.error(f"names something that is no column. Write COLUMN{ahead}")
        name = self._quoted.get(name, name)
        known = [
            Place(column, part, at)
            for part, group in parts.items()
            for at, column in enumerate(group)
            if part in self._parts
        ]
        found = [place for place in known if place.column.name == name]
        found = found or [place for place in known if _plain(place.column.name) == _plain(name)]
        may_be_reward = EARNED in self._parts and isinstance(node, ast.Name)
        if not found and may_be_reward and _plain(name) == "reward":
            self.names_reward = True
            return Place(Column(name="reward"), EARNED, 0)
        if len(found) != 1:
            names = [place.column.name for place in known]
            close = difflib.get_close_matches(name, names, n=3) or names[:12]
            choices = ", ".join(close) + ", or write reward for the logged reward" * may_be_reward
            raise self.error(f"names {name[:80]!r}, which is not one column. Choose from {choices}")
        return found[0]


def amounts_of(column: Column) -> list[float] | None:
    """What each value of a category counts as in arithmetic. None for names other than yes and no."""
    values = column.values or ()
    answers = [YES_NO.get(folded(value)) if isinstance(value, str) else value for value in values]
    numbers = [float(answer) for answer in answers if answer is not None]
    return numbers if len(numbers) == len(values) else None


def as_equalities(node: ast.Compare) -> ast.expr | None:
    """`x in (a, b)` as `x == a or x == b`, and `not in` likewise. None for any other comparison."""
    match node:
        case ast.Compare(
            left=ast.Name() | ast.Attribute() as left,
            ops=[ast.In() | ast.NotIn() as test],
            comparators=[ast.Tuple(elts=values) | ast.List(elts=values)],
        ) if values:
            tests: list[ast.expr] = [ast.Compare(left, [ast.Eq()], [value]) for value in values]
            either = ast.BoolOp(ast.Or(), tests)
            return either if isinstance(test, ast.In) else ast.UnaryOp(ast.Not(), either)
    return None


def _codes(place: Place) -> Term:
    return lambda step: step[place.part][:, place.at]


def _chained(tests: list[Callable[..., Tensor]]) -> Callable[..., Tensor]:
    """As in `7 <= hour < 23`."""
    return lambda *values: reduce(
        _method("logical_and"), (test(*pair) for test, pair in zip(tests, pairwise(values), strict=True))
    )


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")
