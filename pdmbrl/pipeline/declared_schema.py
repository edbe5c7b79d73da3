"""A dataset's schema, from its header, its environment and the user's keys. No cell decides any of it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

from pdmbrl.common.console import warn
from pdmbrl.common.errors import UserError
from pdmbrl.common.text import one_line
from pdmbrl.config.inspect import InspectConfig
from pdmbrl.config.limits import MAX_NAME_LENGTH, MAX_VALUES
from pdmbrl.config.train import TrainConfig
from pdmbrl.data.roles import listed, named_among
from pdmbrl.data.trajectories.dataset import Trajectories, plain_schema
from pdmbrl.pipeline.declared_masks import with_masks
from pdmbrl.pipeline.structures import observed_values, released_spaces
from pdmbrl.stages.shared.category_values import by_float32, codes, distinct, spellings_of
from pdmbrl.tasks.codec import amount
from pdmbrl.tasks.formula import Formula
from pdmbrl.tasks.schema import Column, Schema
from pdmbrl.tasks.spelling import LARGEST_EXACT, MISSING_VALUES, spelling, unpadded
from pdmbrl.tasks.structure import Structure
from pdmbrl.tasks.task import Task

Setting = TypeVar("Setting")


def declared_schema(config: TrainConfig | InspectConfig, data: Trajectories, task: Task | None) -> Schema:
    plain = plain_schema(data)
    observation_space, action_space = released_spaces(data, task)
    observations = _observations(config, data, plain, task)
    actions = _actions(config, plain, task, action_space)
    for column, shown in zip(actions, data.action_names, strict=False):
        if not column.is_category and (shown in data.spellings or _is_categorical(config, plain, column)):
            raise UserError(
                f"The action {column.name} is discrete, and reading its values off the data would leak. "
                f"List them, as in action_values.{column.name}=[0,1,2]."
            )
    schema = Schema(
        observations=observations,
        actions=actions,
        history=config.history or 1,
        outcome=data.outcome and one_line(data.outcome)[:MAX_NAME_LENGTH],
        step_rewards=data.step_rewards,
        observation_space=observation_space,
        action_space=action_space,
    )
    stated = _by_column("action_values", config.action_values, [c.name for c in actions], "actions")
    return with_masks(schema, (config.columns or {}).get("action_mask"), stated)


def _is_categorical(config: TrainConfig | InspectConfig, plain: Schema, column: Column) -> bool:
    names = [each.name for each in (*plain.observations, *plain.actions)]
    patterns = (config.columns or {}).get("categorical") or ()
    return column.name in named_among(names, patterns, "columns.categorical", "observations and actions")


def _observations(
    config: TrainConfig | InspectConfig, data: Trajectories, plain: Schema, task: Task | None
) -> tuple[Column, ...]:
    names, keys = [column.name for column in plain.observations], config.columns or {}
    everything = names + [column.name for column in plain.actions]
    named = set(named_among(everything, keys.get("categorical") or (), "columns.categorical", "columns"))
    external = set(named_among(names, keys.get("external") or (), "columns.external", "observations"))
    values = _by_column("categories", config.categories, names, "observations")
    periods = _by_column("periods", config.periods, names, "observations")
    parts = observed_values(task)
    columns = []
    for index, (name, book) in enumerate(zip(names, spellings_of(data)[0], strict=True)):
        column = Column(name=name, period=periods.get(name), external=name in external)
        if is_category := index in parts or name in values or name in named or book is not None:
            if column.period:
                raise UserError(f"{name} is a category, so it cannot wrap around. Leave out periods.{name}.")
            column = Column(name=name, kind="category", external=column.external)
        if is_category and (index in parts or name in values):
            column = _with_declared(column, "categories", parts[index] if index in parts else values[name])
        if task and column.is_category and (column.has_names or column.values is None):
            raise UserError(
                f"{task.env_id} gives numbers, so list those of {name} with categories.{name}=[0,1,2], "
                "or set env=none."
            )
        columns.append(column)
    return tuple(columns)


def _actions(
    config: TrainConfig | InspectConfig, plain: Schema, task: Task | None, space: Structure | None
) -> tuple[Column, ...]:
    names = [column.name for column in plain.actions]
    values = _by_column("action_values", config.action_values, names, "actions")
    columns = [
        _with_declared(c, "action_values", values[c.name]) if c.name in values else c for c in plain.actions
    ]
    for index, own in space.choices().items() if space else ():
        columns[index] = columns[index] if columns[index].is_category else columns[index].with_values(own)
    if task is None:
        return tuple(columns)
    for index, column in enumerate(columns):
        low, high = float(task.action_low[index]), float(task.action_high[index])
        if column.has_names or not all(low <= code <= high for code in column.codes):
            raise UserError(
                f"action_values.{column.name} must be numbers from {low:g} to {high:g}, as {task.env_id} "
                "takes "
                "them. Correct them, or set env=none."
            )
    return tuple(columns)


def _by_column(
    key: str, given: Mapping[str, Setting] | None, names: list[str], kinds: str
) -> dict[str, Setting]:
    pairs = (given or {}).items()
    return {
        name: value
        for pattern, value in pairs
        for name in named_among(names, [pattern], f"{key}.{pattern}", kinds)
    }


def _with_declared(column: Column, key: str, values: Sequence[object]) -> Column:
    counts = Counter(map(spelling, values))
    if faults := [
        text for text, count in counts.items() if count > 1 or not 0 < len(one_line(text)) <= MAX_NAME_LENGTH
    ]:
        raise UserError(
            f"{key}.{column.name} has an empty, overlong or repeated value: {listed(faults)}. Give each "
            "value "
            "once. Letter case does not tell two apart, and codes such as 250.10 need quotes."
        )
    return column.with_values(values)


def check_categories(config: TrainConfig | InspectConfig, data: Trajectories, schema: Schema) -> None:
    """Refuse a category that cannot be coded, or that its list or the reward's formula does not suit."""
    (books, action_books), names = spellings_of(data), [column.name for column in schema.observations]
    given = _by_column("categories", config.categories, names, "observations")
    for column, values, book in zip(schema.actions, data.actions.T, action_books, strict=True):
        if column.is_category and book is None and not by_float32(column):
            _refuse_rounded(data, column, values)
    for index, column in schema.categories.items():
        if books[index] is None:
            _refuse_rounded(data, column, data.observations[:, index])
        if column.name in given:
            texts = distinct(data.observations[:, index], books[index])[0]
            _check_listed(data, column, [text for text in texts if text])
    if config.reward_formula is not None:  # Whichever values are selected, it must still compile.
        Formula(config.reward_formula, with_found_values(data, schema))


def with_found_values(data: Trajectories, schema: Schema) -> Schema:
    """As if every value in the `data` were selected. Sensitive."""
    held, books = list(schema.observations), spellings_of(data)[0]
    for index, column in schema.categories.items():
        if column.values is None:
            texts = distinct(data.observations[:, index], books[index])[0]
            present = unpadded([text for text in texts if text not in MISSING_VALUES])
            # Names first, so that one of them is among as many values as a category can have.
            present.sort(key=lambda text: amount(text) is not None)
            held[index] = column.with_values(present[:MAX_VALUES])
    return schema.changed(observations=tuple(held))


def _refuse_rounded(data: Trajectories, column: Column, values: np.ndarray) -> None:
    if (np.abs(values) > LARGEST_EXACT).any():
        raise UserError(
            f"{data.source}: the category {column.name} has values above {LARGEST_EXACT:,}, which lose their "
            "last digits in an array. Give it as a column of a table."
        )


def _check_listed(data: Trajectories, column: Column, texts: list[str]) -> None:
    unlisted = [text for text in texts if column.code_of(text) == column.other]
    found, pairs = set(map(column.code_of, texts)), zip(column.codec.own_values, column.codes, strict=True)
    unseen = [str(value) for value, code in pairs if code not in found]
    if len(unseen) == len(column.codes):
        raise UserError(
            f"No row of {data.source} holds any of categories.{column.name}: {listed(unseen)}. It "
            f"holds {listed(texts)}. List those, or leave the key out."
        )
    if unseen and unlisted:
        warn(
            f"No row holds {listed(unseen)} of categories.{column.name}, and {listed(unlisted)} count as "
            "other. Check their spelling."
        )


def refuse_unlisted_actions(data: Trajectories, schema: Schema) -> None:
    for index, (column, book) in enumerate(zip(schema.actions, spellings_of(data)[1], strict=True)):
        if not column.is_category:
            continue
        found = codes(data.actions[:, index], column, book)
        if (unlisted := np.isnan(found) | (found == column.other)).any():
            row = int(unlisted.argmax())
            episode = int(np.searchsorted(data.offsets, row, side="right")) - 1
            value = distinct(data.actions[row : row + 1, index], book)[0][0]
            raise UserError(
                f"{data.source}: the action {column.name} is {value!r} at step "
                f"{row - data.offsets[episode]} of "
                f"episode {episode} (both from 0), which is not among "
                f"{listed(list(map(str, column.codec.own_values)))}. "
                f"Correct it, or add it to action_values.{column.name}."
            )
