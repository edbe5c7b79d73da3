"""What the report says of a release."""

import math
from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from pdmbrl.common.destinations import PRIVACY_FILE
from pdmbrl.common.errors import UserError
from pdmbrl.loading.releases import (
    load_policy,
    open_world,
    read_guarantee,
    read_training_settings,
    read_world,
)
from pdmbrl.models.descriptions import TrainingSettings, WorldDescription
from pdmbrl.models.policy import POLICY_FILE
from pdmbrl.models.world import WORLD_MODEL_FILE
from pdmbrl.privacy.guarantee import Guarantee
from pdmbrl.privacy.ledger_total import compose_runs
from pdmbrl.reports import statement, verdicts
from pdmbrl.reports.found_estimates import FoundEstimate
from pdmbrl.reports.page import plots
from pdmbrl.reports.page.behaviour import MOST_ACTIONS, ActionComparison, compare_actions
from pdmbrl.runs.folder import RunFolder
from pdmbrl.tasks.schema import Column, Schema

_MOST_COLUMNS, _MOST_VALUES = 200, 12
# The mean absolute error of predicting a constant, in spreads.
_ERROR_OF_A_GUESS = 0.8


@dataclass(frozen=True)
class DatasetTotal:
    """From the ledger, and so sensitive."""

    epsilon: float
    delta: float
    runs: int
    non_private_runs: int


def render(folder: RunFolder, estimates: list[FoundEstimate], total: DatasetTotal | None) -> str:
    if not folder.has(WORLD_MODEL_FILE):
        raise UserError(f"{folder.path} has released no model of trajectories. Give a finished `train` run.")
    folder.verify()
    read_guarantee(folder)
    guarantee, settings = Guarantee.from_json(folder.read_json(PRIVACY_FILE)), read_training_settings(folder)
    world = read_world(folder).description
    schema = world.spaces.columns or Schema.of_numbers(
        world.spaces.observation_dim, len(world.spaces.action_low)
    )
    pages = Environment(loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined)
    pages.filters |= {"up": lambda value: f"{statement.rounded_up(value):g}", "percent": "{:.0%}".format}
    return pages.get_template("report.html").render(
        name=folder.name,
        guarantee=guarantee,
        unit=statement.unit_in_words(guarantee.unit),
        paragraphs=statement.strength_in_words(guarantee),
        gaps=statement.gaps_of(guarantee),
        caveats=statement.caveats_of(guarantee),
        attack=plots.attack_limit(guarantee.epsilon, guarantee.delta),
        found=plots.members_found(guarantee.epsilon, guarantee.delta, 0.01),
        settings=settings,
        schema=schema,
        columns=_columns(schema, world),
        more_columns=max(0, len(schema.observations) - _MOST_COLUMNS),
        error=world.error,
        has_dynamics=world.has_dynamics,
        actions=[(c.name, _action_kind(c, world, index)) for index, c in enumerate(schema.actions)],
        behaviour=_behaviour(folder, settings),
        more_actions=max(0, len(schema.actions) - MOST_ACTIONS),
        estimates=[_estimate(estimate) for estimate in estimates],
        page_cost=_page_cost(guarantee, estimates),
        total=total,
        inf=math.inf,
    )


def _page_cost(run: Guarantee, estimates: list[FoundEstimate]) -> dict[str, Any] | None:
    """What all the page's figures cost a unit. Estimates are taken to share their units with each other.

    Only for units that were set aside is it known that the run did not read them too.
    """
    parts = [Guarantee.from_json(each.guarantee.model_dump(exclude_none=True)) for each in estimates]
    if not parts or not all(part.private for part in (run, *parts)):
        return None
    delta = max(part.delta for part in (run, *parts))
    judged, both = compose_runs(parts, delta), compose_runs([run, *parts], delta)
    if both.unit is None:
        return None
    # An epsilon for one kind of unit is not that for another, and only the joint total converts them.
    is_alike = all(part.unit == run.unit for part in parts)
    is_apart = all(each.stated.set_aside for each in estimates)
    return {
        "epsilon": max(run.epsilon, judged.epsilon) if is_alike else both.epsilon,
        "delta": max(judged.delta, both.delta),
        "unit": statement.unit_in_words(both.unit),
        "in_both": both.epsilon if is_alike and not is_apart else None,
    }


def _columns(schema: Schema, world: WorldDescription) -> list[dict[str, Any]]:
    errors: list[float | None] = [*world.error.columns] if world.error else []
    rows = [(column.name, _kind(column), column.is_category) for column in schema.observations]
    rows += [("the reward", "a number", False)] * (world.spaces.has_reward and schema.step_rewards)
    errors += [None] * len(rows)
    described = [
        {"name": name, "kind": kind, "error": error}
        | {"bar": error and min(100.0, 100 * error / (1.0 if is_category else _ERROR_OF_A_GUESS))}
        for (name, kind, is_category), error in zip(rows, errors, strict=False)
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


def _behaviour(folder: RunFolder, settings: TrainingSettings) -> list[ActionComparison] | str:
    """The comparison, or why there is none."""
    if not folder.has(POLICY_FILE):
        return "This run stopped at the world model, and has no policy."
    policy = load_policy(folder.path)
    if getattr(settings, "clones_better_episodes", False):
        return (
            "The policy rests on a clone of the better logged episodes, and no clone of them all is released."
        )
    if getattr(settings, "chosen", None) == "clone" or (policy.actor is None and policy.advice is None):
        return "The policy is a clone of the logged behaviour: it takes the action that the logs usually do."
    if "dynamics" in settings.own_parts:
        return "The world model is a network of its maker's own, and a release holds no code to run it with."
    try:
        release = open_world(folder, None)[1]
    except UserError:
        return "The run's environment cannot be made here, so there are no states to compare the two on."
    return compare_actions(release.simulating(formula=None), policy)


def _estimate(estimate: FoundEstimate) -> dict[str, Any]:
    judgement = estimate.judgement
    return {
        "judgement": judgement,
        "headline": verdicts.HEADLINES[judgement.verdict],
        "intervals": verdicts.intervals_of(judgement),
        "plot": plots.gain_plot(judgement),
        "level": verdicts.level_of(estimate.stated),
        "guarantee": estimate.guarantee,
        "unit": statement.unit_in_words(estimate.guarantee.unit),
        "set_aside": estimate.stated.set_aside,
    }
