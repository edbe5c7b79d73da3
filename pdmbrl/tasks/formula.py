"""A reward that is known as a formula over columns. It is parsed into tensor operations, and never run."""

from __future__ import annotations

import ast
import difflib
import math
import operator
import re
from collections.abc import Callable
from functools import reduce
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from pdmbrl.common.errors import UserError
from pdmbrl.config.limits import MAX_FORMULA_LENGTH, MAX_FORMULA_NESTING
from pdmbrl.tasks.schema import Column, Schema
from pdmbrl.tasks.spelling import YES_NO, folded

if TYPE_CHECKING:  # `inspect` checks a formula, and does not wait for torch.
    from torch import Tensor

Term = Callable[[tuple["Tensor", ...]], "Tensor"]
"""(observations, actions, next observations), each [rows, columns] -> [rows]."""

_OBSERVED, _TAKEN, _NEXT = range(3)


def _method(name: str) -> Callable[..., Any]:
    return lambda first, *others: getattr(first, name)(*others)


_OPERATORS: dict[type, Callable[..., Any]] = {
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
_FUNCTIONS: dict[str, tuple[Callable[..., Tensor], int, int]] = {
    "min": (lambda *values: reduce(_method("minimum"), values), 2, 32),
    "max": (lambda *values: reduce(_method("maximum"), values), 2, 32),
    "where": (lambda test, if_so, if_not: if_so.where(test != 0, if_not), 3, 3),
    **{name: (_method(name), 1, 1) for name in ("abs", "sqrt", "exp", "log", "sin", "cos")},
}


class Formula:
    """`text`, over the columns of `schema`. Making one raises `UserError` for any mistake in it."""

    def __init__(self, text: str, schema: Schema) -> None:
        self.text, self._schema = text, schema
        if len(text) > MAX_FORMULA_LENGTH:
            raise _error(f"is longer than the limit of {MAX_FORMULA_LENGTH:,} characters. Shorten it")
        self._quoted: dict[str, str] = {}
        self.looks_ahead = False
        try:
            source = re.sub(r"`([^`]*)`", self._stand_in, text)
            tree = ast.parse(" ".join(source.replace("\N{MINUS SIGN}", "-").split()), mode="eval")
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise _error(
                "cannot be read. Write it as in '-price * power', with a name that has blanks in `backticks`"
            ) from None
        self._term = self._compiled(tree.body, 0)

    def __call__(self, observations: Tensor, actions: Tensor, next_observations: Tensor) -> Tensor:
        """[rows], perhaps not finite."""
        return self._term((observations, actions, next_observations))

    def _stand_in(self, match: re.Match[str]) -> str:
        name = f"_quoted_{len(self._quoted)}"
        self._quoted[name] = match[1]
        return name

    def _compiled(self, node: ast.expr, depth: int) -> Term:
        if depth > MAX_FORMULA_NESTING:
            raise _error(f"is nested past the limit of {MAX_FORMULA_NESTING} levels. Flatten it")

        def applied(function: Callable[..., Tensor], *parts: ast.expr) -> Term:
            terms = [self._compiled(part, depth + 1) for part in parts]
            return lambda step: function(*(term(step) for term in terms)).float()

        match node:
            case ast.Constant(value=int() | float() as number) if abs(number) < 1e38:
                return lambda step: step[_TAKEN].new_full(step[_TAKEN].shape[:1], float(number))
            case ast.Name() | ast.Attribute():
                return _amounts(*self._column(node))
            case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
                return applied(_OPERATORS[type(op)], operand)
            case ast.BinOp(op=ast.BitXor()):
                raise _error("uses ^. Write a power as **")
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return applied(_OPERATORS[type(op)], left, right)
            case ast.BoolOp(op=both, values=values):
                return applied(lambda *tests: reduce(_OPERATORS[type(both)], tests), *values)
            case ast.IfExp(test=test, body=body, orelse=orelse):
                return applied(_FUNCTIONS["where"][0], test, body, orelse)
            case ast.Compare(left=left, ops=[ast.Eq() | ast.NotEq() as test], comparators=[right]) if (
                self._names_a_value(left, right) or self._names_a_value(right, left)
            ):
                sides = sorted((left, right), key=lambda side: isinstance(side, ast.Constant))
                return self._named_test(_OPERATORS[type(test)], *sides)
            case ast.Compare(left=left, ops=ops, comparators=rest) if all(
                type(op) in _OPERATORS for op in ops
            ):
                return applied(_chained([_OPERATORS[type(op)] for op in ops]), left, *rest)
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if name in _FUNCTIONS:
                function, fewest, most = _FUNCTIONS[name]
                if not fewest <= len(arguments) <= most:
                    raise _error(f"gives {name} {len(arguments)} arguments. Give it {fewest}")
                return applied(function, *arguments)
        raise _error(
            f"holds something that is not allowed, at character {node.col_offset + 1}. Use numbers, columns, "
            f"next.COLUMN, arithmetic, comparisons, and, or, not, and {', '.join(_FUNCTIONS)}"
        )

    def _names_a_value(self, side: ast.expr, value: ast.expr) -> bool:
        """A number does so beside names or identifiers, which float32 may not tell apart."""
        if not (isinstance(value, ast.Constant) and isinstance(value.value, str | int | float)):
            return False
        is_column = isinstance(side, ast.Name | ast.Attribute)
        return isinstance(value.value, str) or (is_column and self._column(side)[0].has_names)

    def _named_test(self, test: Callable[..., Tensor], side: ast.expr, text: ast.expr) -> Term:
        column, term = self._column(side)
        assert isinstance(text, ast.Constant)
        if not column.is_category and folded(str(text.value)) not in YES_NO:
            raise _error(f"compares {column.name} with a name. Add it to columns.categorical")
        code = column.code_of(text.value)
        if code == column.other and column in self._schema.actions:
            raise _error(f"compares {column.name} with {text.value!r}. Use one of its action_values")
        # A value that is not listed is no other unlisted value either.
        wanted = math.nan if code == column.other else code
        return lambda step: test(term(step), wanted).float()

    def _column(self, node: ast.expr) -> tuple[Column, Term]:
        schema = self._schema
        match node:
            case ast.Name(id=name):
                parts = {_OBSERVED: schema.observations, _TAKEN: schema.actions}
            case ast.Attribute(value=ast.Name(id="next"), attr=name):
                parts, self.looks_ahead = {_NEXT: schema.observations}, True
            case _:
                raise _error("names something that is no column. Write COLUMN, or next.COLUMN")
        name = self._quoted.get(name, name)
        known = [(column, part, index) for part, group in parts.items() for index, column in enumerate(group)]
        found = [entry for entry in known if entry[0].name == name]
        found = found or [entry for entry in known if _plain(entry[0].name) == _plain(name)]
        if len(found) != 1:
            names = [entry[0].name for entry in known]
            close = difflib.get_close_matches(name, names, n=3) or names[:12]
            raise _error(f"names {name[:80]!r}, which is not one column. Choose from {', '.join(close)}")
        column, part, index = found[0]
        return column, lambda step: step[part][:, index]


def _chained(tests: list[Callable[..., Tensor]]) -> Callable[..., Tensor]:
    """As in `7 <= hour < 23`."""
    return lambda *values: reduce(
        _method("logical_and"), (test(*pair) for test, pair in zip(tests, pairwise(values), strict=True))
    )


def _amounts(column: Column, codes: Term) -> Term:
    if not column.has_names:
        return codes
    if isinstance(first := (values := column.values or ())[0], str):
        raise _error(f"does arithmetic on names. Compare them, as in {column.name} == '{first}'")
    numbers = [*map(float, values), column.other]
    return lambda step: step[_TAKEN].new_tensor(numbers)[codes(step).nan_to_num(column.other).long()]


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


def _error(problem: str) -> UserError:
    return UserError(f"reward_formula {problem}.")
