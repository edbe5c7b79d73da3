"""The holder's own rule as a policy: a value, or a formula over the observations, for each action column."""

import ast
import math
from collections.abc import Mapping

import torch
from torch import Tensor

from pdmbrl.common.errors import UserError
from pdmbrl.data.roles import listed, matching
from pdmbrl.models.policy import Policy
from pdmbrl.tasks.formula import OBSERVED, Formula, Term, amounts_of
from pdmbrl.tasks.schema import Column, Schema
from pdmbrl.tasks.spelling import measurement


class OwnRule(Policy):
    """The columns that `texts` leaves out are as the `policy` sets them. Amounts are cut to their bounds."""

    def __init__(self, policy: Policy, texts: Mapping[str, str]) -> None:
        super().__init__(policy.observations, policy.actions, None)
        names, self._rest = [column.name for column in self.schema.actions], policy.in_model()
        self._formulas: dict[int, Formula] = {}
        for key, text in texts.items():
            if len(found := matching(names, key)) != 1 or (place := names.index(found[0])) in self._formulas:
                raise UserError(f"rule.{key} must name one action column, once. Choose from {listed(names)}.")
            self._formulas[place] = self._formula(f"rule.{key}", text, place)
        self.texts = {names[place]: texts[key] for key, place in zip(texts, self._formulas, strict=True)}

    def _formula(self, key: str, text: str, place: int) -> Formula:
        column, low, high = self.schema.actions[place], self.action_low[place], self.action_high[place]
        if column.is_category:
            return _Choice(repr(text) if _code(column, text) is not None else text, self.schema, key, column)
        if (amount := measurement(text)) is None:
            return Formula(text, self.schema, key, (OBSERVED,))
        if not low <= torch.tensor(amount).item() <= high:
            raise UserError(f"{key} is {text}. Give an amount from {low:g} to {high:g}, or a formula.")
        return Formula(repr(amount), self.schema, key, (OBSERVED,))

    def refuse_gaps(self, states: Tensor) -> None:
        """Refuse a rule that gives no action in some of the logged `states` [rows, state_dim]."""
        for formula in self._formulas.values():
            if len(rows := formula(states, states, states).isnan().nonzero()):
                raise formula.error(
                    f"gives no value in {len(rows):,} of the logged steps, as where a column is blank. Say "
                    "what it does there, as in 'where(missing(COLUMN), VALUE, ...)'"
                )

    def _wish(self, observations: Tensor, noise: Tensor | None) -> tuple[Tensor, Tensor]:
        is_whole = len(self._formulas) == len(self.schema.actions)
        actions = self.actions.low.repeat(len(observations), 1) if is_whole else self._rest(observations)
        for place, formula in self._formulas.items():
            own = formula(observations, observations, observations)
            actions[:, place] = torch.where(own.isnan(), actions[:, place], own)
        actions = actions.clamp(self.actions.low, self.actions.high)
        return actions, self.actions.choices(actions)


class _Choice(Formula):
    """Gives the code of one of a discrete `column`'s values. A number stands for the nearest of them."""

    def __init__(self, text: str, schema: Schema, key: str, column: Column) -> None:
        self._column = column
        super().__init__(text, schema, key, (OBSERVED,))

    def error(self, problem: str) -> UserError:
        values = listed([str(value) for value in self._column.codec.own_values])
        return super().error(f"{problem}. It must give one of {values}")

    def _compiled(self, node: ast.expr, depth: int) -> Term:
        return super()._compiled(node, depth) if depth else self._choice(node, 1)

    def _choice(self, node: ast.expr, depth: int) -> Term:
        column = self._column
        match node:
            case (
                ast.IfExp(test=test, body=first, orelse=second)
                | ast.Call(func=ast.Name(id="where"), args=[test, first, second], keywords=[])
            ):
                holds = self._compiled(test, depth)
                if_so, if_not = self._choice(first, depth + 1), self._choice(second, depth + 1)
                return lambda step: torch.where(holds(step) != 0, if_so(step), if_not(step))
            case ast.Constant(value=value):
                return self._constant(value)
            case ast.Name(id=name) if _code(column, name) is not None:
                return self._constant(name)
            case ast.Name() if (place := self.place_of(node)).column.has_names:
                codes = [_code(column, value) for value in place.column.codec.own_values]
                table = torch.tensor([math.nan if code is None else code for code in (*codes, None)])
                return lambda step: table[step[OBSERVED][:, place.at].nan_to_num(-1).long()]
        if (amounts := amounts_of(column)) is None:
            raise self.error("gives a number. Write it as in \"'a' if age > 60 else 'b'\"")
        number, known, own = self._compiled(node, depth), torch.tensor(amounts), torch.tensor(column.codes)

        def nearest(step: tuple[Tensor, ...]) -> Tensor:
            values = number(step).clamp(known.min(), known.max())
            return torch.where(values.isnan(), values, own[(values[:, None] - known).abs().argmin(1)])

        return nearest

    def _constant(self, value: object) -> Term:
        if (code := _code(self._column, "none" if value is None else value)) is None:
            raise self.error(f"gives {value!r}")
        return lambda step: step[OBSERVED].new_full(step[OBSERVED].shape[:1], code)


def _code(column: Column, value: object) -> float | None:
    """None unless the value is listed."""
    return code if (code := column.code_of(value)) in column.codes else None
