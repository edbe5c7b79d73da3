"""A policy of rules in words. Every number is written with all of its digits."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from pdmbrl.common.text import one_line
from pdmbrl.models.policy import Policy
from pdmbrl.models.rules import Condition, RuleList, Setting, state_columns
from pdmbrl.tasks.schema import Column

RULES_FILE = "rules.txt"
NEAR = 0.05
"""Two amounts agree if they lie within this share of their range."""


@dataclass(frozen=True)
class WordedRule:
    """One row of a table of rules."""

    when: str
    """Such as `age >= 55 and region != north`. The last rule's is `otherwise`."""
    then: str
    """Such as `dose = 1.1 * prev_dose + 0.2, vitk = no`."""
    share: float
    """Of the steps in the world model, those in which it acts."""


@dataclass(frozen=True)
class RuleTable:
    """All of it is plain text. The rules `act` where they are the run's policy, and else only describe it."""

    rules: tuple[WordedRule, ...]
    notes: tuple[str, ...]
    agreement: float
    summary: str
    acts: bool = True

    @classmethod
    def of(cls, policy: Policy) -> "RuleTable":
        assert policy.rules is not None
        stated, schema = policy.rules.stated, policy.schema
        names, columns = schema.state_names, state_columns(schema)
        defaults = _defaults(stated, columns)
        rules = (
            WordedRule(
                " and ".join(
                    _condition(each, names[each.place], columns[each.place], defaults.get(each.place))
                    for each in rule.when
                )
                or ("otherwise" if stated.rules[1:] else "always"),
                ", ".join(
                    _setting(each, action, names)
                    for each, action in zip(rule.then, schema.actions, strict=True)
                ),
                rule.share,
            )
            for rule in stated.rules
        )
        near = f" An amount agrees if it is within {NEAR:.0%} of its range." * bool(schema.continuous_actions)
        summary = (
            f"These rules agree with the trained policy in {stated.agreement:.0%} of the steps of new "
            f"episodes that they play in the world model.{near}"
        )
        return cls(tuple(rules), tuple(_notes(stated, policy)), stated.agreement, summary)

    def text(self) -> str:
        lines = []
        for number, rule in enumerate(self.rules, 1):
            lead = "if " * (number < len(self.rules))
            share = "under 1%" if rule.share < 0.01 else f"{rule.share:.0%}"
            lines += [f"{number:>2}. {lead}{rule.when}", f"       {rule.then}    ({share} of steps)"]
        return "\n".join([*lines, "", *self.notes, self.summary])


def _defaults(stated: RuleList, columns: Sequence[Column]) -> dict[int, float]:
    """By place, the one of a column's two values that no condition names. Any other then acts as it does."""
    unnamed = {place: set(columns[place].codes) for place in stated.places if len(columns[place].codes) == 2}
    for condition in (each for rule in stated.rules for each in rule.when if each.place in unnamed):
        unnamed[condition.place] -= set(condition.codes)
    return {place: codes.pop() for place, codes in unnamed.items() if len(codes) == 1}


def _condition(condition: Condition, name: str, column: Column, default: float | None) -> str:
    if default is not None and condition.unless:
        return f"{name} = {_observed(default, column)}"
    if values := [_observed(code, column) for code in condition.codes]:
        if values[1:]:
            return f"{name} {'not in' if condition.unless else 'in'} {{{', '.join(values)}}}"
        return f"{name} {'!=' if condition.unless else '='} {values[0]}"
    if condition.below is None:
        return f"{name} >= {_number(condition.at_least or 0.0)}"
    lower = "" if condition.at_least is None else f"{_number(condition.at_least)} <= "
    return f"{lower}{name} < {_number(condition.below)}"


def _setting(setting: Setting, action: Column, names: list[str]) -> str:
    if setting.place is None:
        return f"{action.name} = {_value(setting.value, action)}"
    added = f" {'-' if setting.value < 0 else '+'} {_number(abs(setting.value))}" * bool(setting.value)
    slope = f"{_number(setting.slope)} * " * (setting.slope != 1)
    return f"{action.name} = {slope}{names[setting.place]}{added}"


def _observed(code: float, column: Column) -> str:
    return ("yes" if code else "no") if column.is_yes_or_no else _value(code, column)


def _value(code: float, column: Column) -> str:
    if not column.is_category:
        return _number(code)
    text = str(column.values_of(np.array([code]))[0])
    return text if re.fullmatch(r"[\w.+-]+", text) else repr(text)


def _number(value: float) -> str:
    """The shortest spelling of the float32 that acts."""
    return str(np.float32(value)).removesuffix(".0")


def _notes(stated: RuleList, policy: Policy) -> list[str]:
    schema = policy.schema
    names, columns = schema.state_names, state_columns(schema)
    read = [(names[place], columns[place], stated.blanks[place]) for place in stated.places]
    notes = ["The first rule that holds decides."] * bool(stated.rules[1:])
    if read:
        notes.append("A blank counts as the value last seen in its episode, where that is at hand.")
    if numbers := [f"{name} = {_number(blank)}" for name, column, blank in read if not column.is_category]:
        notes.append(f"Failing that, {', '.join(numbers)}.")
    defaults = _defaults(stated, columns)
    if usual := [f"{names[place]} = {_observed(code, columns[place])}" for place, code in defaults.items()]:
        notes.append(f"Where it is still blank, or has a third value, {', '.join(usual)}.")
    if any(columns[place].is_category and place not in defaults for place in stated.places):
        which = "Any other" if defaults else "A"
        notes.append(
            f"{which} category that is still blank, or has a new value, equals none of the values named."
        )
    if any(column.is_yes_or_no for _, column, _ in read):
        notes.append("In a condition, yes is the same as 1, and no as 0.")
    notes += [f"{name} is taken modulo {_number(c.period)}." for name, c, _ in read if c.period]
    if max(stated.places, default=0) >= len(schema.observations):
        first = policy.observations.first_states(torch.zeros(1, len(schema.observations)))[0]
        idle = zip(first[-len(schema.actions) :].tolist(), schema.actions, strict=True)
        notes.append(
            "NAME[-1] is the value one step earlier. Before an episode begins, an observation is its first "
            f"one, and {', '.join(f'{c.name} = {_value(code, c)}' for code, c in idle)}."
        )
    return notes + _bounds(policy) + _limits(policy)


def _bounds(policy: Policy) -> list[str]:
    schema = policy.schema
    whole = schema.action_space.whole_columns() if schema.action_space else ()
    alike: dict[str, list[str]] = {}
    for place in schema.continuous_actions:
        low, high = _number(policy.action_low[place]), _number(policy.action_high[place])
        treatment = "rounded to a whole number, and " * (place in whole) + f"held between {low} and {high}"
        alike.setdefault(treatment, []).append(schema.actions[place].name)
    return [f"{', '.join(names)} {'are' if names[1:] else 'is'} {what}." for what, names in alike.items()]


def _limits(policy: Policy) -> list[str]:
    if policy.allowed is None:
        return []
    actions = policy.schema.actions
    notes = [] if policy.allowed_text is None else [f"Allowed is only: {one_line(policy.allowed_text)}."]
    for action in (action for action in actions if action.mask):
        pairs = zip(action.codes, action.mask, strict=True)
        flags = ", ".join(f"{_value(code, action)} only where {flag} = 1" for code, flag in pairs)
        notes.append(f"{action.name} may be {flags}.")
    orders = [
        f"{action.name} in the order {', '.join(_value(code, action) for code in action.codes)}"
        for action in actions
        if action.is_category
    ]
    notes.append(
        "Where a rule's action is not allowed, the nearest that is takes its place"
        + f" ({'; '.join(orders)}; the earlier of two)" * bool(orders)
        + "."
        + " An amount changes before a discrete action does."
        * bool(orders and policy.schema.continuous_actions)
    )
    return [*notes, "There a blank permits nothing, and where nothing is allowed no action is given."]
