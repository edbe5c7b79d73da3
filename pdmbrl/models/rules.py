"""A policy that is a list of rules, in the task's units. It acts, and is printed, from one description."""

import math
from typing import Annotated, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from pdmbrl.config.limits import MAX_RULES
from pdmbrl.runs.stored import Stored
from pdmbrl.tasks.schema import Column, Schema

_LARGEST = 3e38

_Place = Annotated[int, Field(ge=0)]
_Number = Annotated[float, Field(ge=-_LARGEST, le=_LARGEST)]
_Share = Annotated[float, Field(ge=0, le=1)]


def state_columns(schema: Schema) -> list[Column]:
    """The column behind each of `schema.state_names`."""
    return [*schema.observations, *(*schema.observations, *schema.actions) * (schema.history - 1)]


class Condition(Stored):
    """On one place of the state: a number's range, or `codes` that a category has or, `unless`, lacks."""

    place: _Place
    at_least: _Number | None = None
    below: _Number | None = None
    codes: list[_Number] = Field(default_factory=list)
    unless: bool = False


class Setting(Stored):
    """One action: a code, or an amount to which `slope` times the state's number at `place` is added."""

    value: _Number
    slope: _Number = 0.0
    place: _Place | None = None


class Rule(Stored):
    when: Annotated[list[Condition], Field(max_length=MAX_RULES)]
    then: list[Setting]
    share: _Share = 0.0
    """Of the steps in the world model."""


class RuleList(Stored):
    """The first rule that holds acts, and the last always holds."""

    rules: Annotated[list[Rule], Field(min_length=1, max_length=MAX_RULES)]
    blanks: list[_Number]
    """What a missing number counts as, for each place of the state."""
    agreement: _Share = 0.0

    @model_validator(mode="after")
    def _ends_with_otherwise(self) -> Self:
        if self.rules[-1].when or not all(rule.when for rule in self.rules[:-1]):
            raise ValueError("the last rule, and no other, must have no condition")
        return self

    @property
    def places(self) -> list[int]:
        """Of the state, those that any rule reads."""
        tested = {condition.place for rule in self.rules for condition in rule.when}
        followed = {each.place for rule in self.rules for each in rule.then if each.place is not None}
        return sorted(tested | followed)

    def check(self, schema: Schema) -> None:
        """Raises ValueError unless these rules, which may be a stranger's, fit the columns."""
        columns = state_columns(schema)
        if len(self.blanks) != len(columns) or max(self.places, default=0) >= len(columns):
            raise ValueError("its rules are for other columns")
        for rule in self.rules:
            if len(rule.then) != len(schema.actions):
                raise ValueError("a rule does not set every action")
            if not all(_fits(condition, columns[condition.place]) for condition in rule.when):
                raise ValueError("a rule's condition does not fit its column")
            for setting, action in zip(rule.then, schema.actions, strict=True):
                reads_a_category = setting.place is not None and columns[setting.place].is_category
                is_listed = setting.place is None and setting.value in action.codes
                if reads_a_category or (action.is_category and not is_listed):
                    raise ValueError(f"a rule's {action.name} is not one that can be taken")


def _fits(condition: Condition, column: Column) -> bool:
    has_range = (condition.at_least, condition.below) != (None, None)
    if not column.is_category:
        return has_range and not (condition.codes or condition.unless)
    codes = set(condition.codes)
    return not has_range and 0 < len(codes) == len(condition.codes) and codes <= set(column.codes)


class Rules(nn.Module):
    """States [rows, state_dim] to actions [rows, act], which are not yet held within their bounds."""

    values: Tensor
    slopes: Tensor
    sources: Tensor
    blanks: Tensor

    def __init__(self, stated: RuleList, schema: Schema) -> None:
        super().__init__()
        stated.check(schema)
        self.stated, columns = stated, state_columns(schema)
        self._periods = {place: period for place in stated.places if (period := columns[place].period)}
        settings = [rule.then for rule in stated.rules]
        tables: dict[str, object] = {
            "values": [[each.value for each in row] for row in settings],
            "slopes": [[each.slope * (each.place is not None) for each in row] for row in settings],
            "sources": [[each.place or 0 for each in row] for row in settings],
            "blanks": [c.other if c.is_category else v for c, v in zip(columns, stated.blanks, strict=True)],
        }
        for number, rule in enumerate(stated.rules):
            for index, condition in enumerate(rule.when):
                low = -math.inf if condition.at_least is None else condition.at_least
                high = math.inf if condition.below is None else condition.below
                tables[f"condition_{number}_{index}"] = condition.codes or [low, high]
        for name, table in tables.items():
            self.register_buffer(name, torch.tensor(table), persistent=False)

    def forward(self, states: Tensor) -> Tensor:
        read = self._read(states)
        acting = self._first(read)
        return self.values[acting] + self.slopes[acting] * read.gather(1, self.sources[acting])

    def acting(self, states: Tensor) -> Tensor:
        """[rows]: the number of the rule that acts, from 0."""
        return self._first(self._read(states))

    def _read(self, states: Tensor) -> Tensor:
        read = torch.where(states.isnan(), self.blanks, states).clamp(-_LARGEST, _LARGEST)
        if not self._periods:
            return read
        parts = enumerate(read.unbind(1))
        return torch.stack([x % self._periods[at] if at in self._periods else x for at, x in parts], 1)

    def _first(self, read: Tensor) -> Tensor:
        rules = self.stated.rules
        acting = torch.full_like(read[:, 0], len(rules) - 1, dtype=torch.int64)
        for number in reversed(range(len(rules) - 1)):
            holds = torch.ones_like(acting, dtype=torch.bool)
            for index, condition in enumerate(rules[number].when):
                given, table = read[:, condition.place], self.get_buffer(f"condition_{number}_{index}")
                if condition.codes:
                    is_listed = (given[:, None] == table).float().sum(1) > 0
                    holds = holds & (~is_listed if condition.unless else is_listed)
                else:
                    holds = holds & (given >= table[0]) & (given < table[1])
            acting = torch.where(holds, number, acting)
        return acting
