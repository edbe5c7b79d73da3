"""What the report says of a release."""

import math
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from pydantic import TypeAdapter, ValidationError

from pdmbrl.common.destinations import PRIVACY_FILE
from pdmbrl.common.errors import UserError
from pdmbrl.loading.releases import (
    load_policy,
    open_world,
    read_guarantee,
    read_training_settings,
    read_world,
)
from pdmbrl.models.choice import Choice
from pdmbrl.models.descriptions import TrainingSettings, WorldDescription
from pdmbrl.models.policy import POLICY_FILE, Policy
from pdmbrl.models.release import Release
from pdmbrl.models.rule_table import RuleTable
from pdmbrl.models.world import WORLD_MODEL_FILE
from pdmbrl.privacy.guarantee import Guarantee
from pdmbrl.reports import statement
from pdmbrl.reports.allowed import allowed_findings
from pdmbrl.reports.found_estimates import FoundEstimate
from pdmbrl.reports.limits import limit_findings
from pdmbrl.reports.model_findings import choice_in_words, kind_in_words
from pdmbrl.reports.page.behaviour import MOST_ACTIONS, compare_actions
from pdmbrl.reports.page.protection import DatasetTotal, protection, unit_in_words
from pdmbrl.reports.page.results import result
from pdmbrl.runs.folder import RunFolder
from pdmbrl.tasks.known_names import shown_names
from pdmbrl.tasks.schema import Column, Schema

_MOST_COLUMNS, _MOST_VALUES = 200, 12
# The mean absolute error of predicting a constant, in spreads.
_ERROR_OF_A_GUESS = 0.8
_FILTERS = {
    "up": lambda value: f"{statement.rounded_up(value):,g}",
    "percent": "{:.0%}".format,
    "decimal": lambda value: np.format_float_positional(float(f"{statement.rounded_up(value):g}"), trim="-"),
    "exp": math.exp,
    "unit": unit_in_words,
    "how_often": statement.how_often,
    "weakness": statement.weakness,
}


def render(
    folder: RunFolder, estimates: list[FoundEstimate], total: DatasetTotal | None, rules: RuleTable | None
) -> str:
    if not folder.has(WORLD_MODEL_FILE):
        raise UserError(f"{folder.path} has released no model of trajectories. Give a finished `train` run.")
    folder.verify()
    read_guarantee(folder)
    guarantee, settings = Guarantee.from_json(folder.read_json(PRIVACY_FILE)), read_training_settings(folder)
    world = read_world(folder).description
    spaces = world.spaces
    schema = spaces.columns or Schema.of_numbers(spaces.observation_dim, len(spaces.action_low))
    names = shown_names(schema, spaces.env_id, spaces.env_settings)
    observed, actions = names[: len(schema.observations)], names[len(schema.observations) :]
    policy, release = load_policy(folder.path) if folder.has(POLICY_FILE) else None, _opened(folder, settings)
    return _template().render(
        name=folder.name,
        guarantee=guarantee,
        protection=protection(guarantee, estimates) if guarantee.private else None,
        why_not_private=[] if guarantee.private else statement.strength_in_words(guarantee),
        settings=settings,
        schema=schema,
        observed=observed,
        columns=_columns(schema, observed, world),
        more_columns=max(0, len(schema.observations) - _MOST_COLUMNS),
        error=world.error,
        has_dynamics=world.has_dynamics,
        actions=[
            {"name": actions[index], "key": column.name, "kind": _action_kind(column, world, index)}
            for index, column in enumerate(schema.actions)
        ],
        has_policy=policy is not None,
        origin=policy and _origin(policy, settings),
        rules=rules,
        allowed=allowed_findings(policy.allowed_text, policy.schema) if policy else [],
        limits=limit_findings(settings.limits, settings.forecasts, bool(rules and rules.acts)),
        behaviour=compare_actions(release, policy, actions) if policy and release else [],
        more_actions=max(0, len(schema.actions) - MOST_ACTIONS),
        results=[result(estimate, release.simulator if release else None) for estimate in estimates],
        total=total,
        inf=math.inf,
    )


@cache
def _template() -> Template:
    pages = Environment(loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined)
    pages.filters |= _FILTERS
    return pages.get_template("report.html")


def _opened(folder: RunFolder, settings: TrainingSettings) -> Release | None:
    """None where the model cannot be run here, for want of its environment or its maker's own network."""
    if "dynamics" not in settings.own_parts:
        with suppress(UserError):
            return open_world(folder, None)[1].simulating(formula=None)
    return None


def _origin(policy: Policy, settings: TrainingSettings) -> str | None:
    """Which kind of policy was trained and, if the run says so, why. None if nothing tells."""
    with suppress(ValidationError, LookupError):
        return choice_in_words(TypeAdapter(Choice).validate_python(getattr(settings, "choice", None)))
    if policy.rules is not None:
        return None
    kind = "learned" if policy.actor is not None else "clone" if policy.advice is None else "improved"
    return f"{kind_in_words(kind)}."


def _columns(schema: Schema, names: list[str], world: WorldDescription) -> list[dict[str, Any]]:
    errors: list[float | None] = [*world.error.columns] if world.error else []
    rows = [(n, c.name, _kind(c), c.is_category) for n, c in zip(names, schema.observations, strict=True)]
    rows += [("the reward", "the reward", "a number", False)] * (
        world.spaces.has_reward and schema.step_rewards
    )
    errors += [None] * len(rows)
    described = [
        {"name": name, "key": key, "kind": kind, "error": error}
        | {"bar": error and min(100.0, 100 * error / (1.0 if is_category else _ERROR_OF_A_GUESS))}
        for (name, key, kind, is_category), error in zip(rows, errors, strict=False)
    ]
    return described[: min(_MOST_COLUMNS, len(schema.observations))] + described[len(schema.observations) :]


def _kind(column: Column) -> str:
    kind = f"one of {_values(column)}" if column.is_category else "a number"
    kind += f" that wraps around at {column.period:g}" if column.period else ""
    return kind + "; no action changes it" * column.external


def _action_kind(column: Column, world: WorldDescription, index: int) -> str:
    low, high = world.spaces.action_low[index], world.spaces.action_high[index]
    return _kind(column) if column.is_category else f"a number from {low:g} to {high:g}"


def _values(column: Column) -> str:
    if not 0 < len(values := column.values or ()) <= _MOST_VALUES:
        return f"{len(values):,} values"
    return ", ".join(map(str, column.codec.own_values))
