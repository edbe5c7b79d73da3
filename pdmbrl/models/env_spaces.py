"""The Gymnasium spaces of a world model's environments, and the way between their values and its rows."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector.utils import batch_space, iterate
from numpy.typing import NDArray

from pdmbrl.common.errors import UserError
from pdmbrl.models.arguments import as_rows
from pdmbrl.tasks.codec import exact_type
from pdmbrl.tasks.schema import Column, Schema
from pdmbrl.tasks.structure import Structure

Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True)
class Observations:
    """A model's states as the `structure`'s values or, without one, as vectors."""

    width: int
    structure: Structure | None = None

    @classmethod
    def of(cls, schema: Schema) -> "Observations":
        """In the form that the data had. A state with a history is no value of the task's space."""
        space = schema.observation_space
        is_own = space and space.is_declared and not space.as_vector and schema.history == 1
        return cls(schema.state_dim, space if is_own else None)

    @cached_property
    def space(self) -> Space[Any]:
        return self.structure.space if self.structure else spaces.Box(-np.inf, np.inf, (self.width,))

    def shown(self, states: Array) -> Any:
        """From one state [width] or from [rows, width]. The result shares no memory with them."""
        return self.structure.values(states) if self.structure else states.copy()

    def listed(self, states: Array) -> list[Any]:
        """[rows, width] -> one observation for each row."""
        return (
            list(iterate(batch_space(self.space), self.shown(states))) if self.structure else [*states.copy()]
        )

    def states(self, given: Any, count: int) -> Array:
        """[count, width] from `start_states`: one for all environments, or one for each."""
        columns = self.structure.rows(given) if self.structure else None
        columns = given if columns is None else columns
        with suppress(TypeError, ValueError):  # `as_rows` says what is wrong with it.
            columns = np.asarray(columns)[None] if np.ndim(columns) == 1 else columns
        states = as_rows("start_states", columns, self.width).numpy()
        if len(states) not in (1, count):
            raise UserError(f"start_states has {len(states)} rows. Give one, or one for each of {count}.")
        return np.broadcast_to(states, (count, self.width))


class OwnActions:
    """The actions of the environment that a run was trained with, or that its dataset states."""

    def __init__(self, structure: Structure) -> None:
        self.structure, self.space = structure, structure.space

    def codes(self, actions: Any, rows: tuple[int, ...]) -> Array:
        """One action, if `rows` is (), or a batch of that size, as the model's [rows, act]."""
        found, width = self.structure.rows(actions), self.structure.width
        table = as_rows(
            "actions", _table(actions if found is None else found, rows, width, self.space), width
        )
        codes: Array = table.numpy()
        for place, values in self.structure.choices().items():
            if not np.isin(codes[:, place], values).all():
                raise _outside(self.space)
        whole = self.structure.whole_columns()
        codes[:, whole] = np.rint(codes[:, whole])
        return codes


class ColumnActions:
    """A table's actions. If all are discrete the space numbers each one's values, and else it is a Box.

    The file's own values, which `predict` gives, are taken too. They are told from the space's numbers by
    their type or, in a lone column, by their last axis. Where neither tells, the space keeps clear of them.
    """

    def __init__(self, schema: Schema, low: Array, high: Array) -> None:
        self._columns = columns = schema.actions
        self._is_discrete = not schema.continuous_actions
        may_clash = len(columns) > 1 and exact_type([column.codec for column in columns]) == "int64"
        self._firsts = [_clear_start(column) if may_clash else 0 for column in columns]
        self._clashes = list(map(_clashes, columns, self._firsts))
        counts = [len(column.codes) for column in columns]
        self.space: Space[Any]
        if not self._is_discrete:
            self.space = spaces.Box(low, high)
        elif len(columns) > 1:
            self.space = spaces.MultiDiscrete(counts, start=self._firsts)
        else:
            self.space = spaces.Discrete(counts[0])

    def codes(self, actions: Any, rows: tuple[int, ...]) -> Array:
        """One action, if `rows` is (), or a batch of that size, as the model's [rows, act]."""
        table = _table(actions, rows, len(self._columns), self.space)
        has_axis = len(self._columns) == 1 and np.ndim(actions) > len(rows)
        are_values = has_axis or table.dtype.kind not in ("biu" if self._is_discrete else "biuf")
        parts = [self._coded(place, cells, are_values) for place, cells in enumerate(table.T)]
        codes: Array = as_rows("actions", np.stack(parts, 1), len(parts)).numpy()
        return codes

    def _coded(self, place: int, cells: Array, are_values: bool) -> Array:
        column, are_numbers = self._columns[place], cells.dtype.kind in "biuf"
        if not column.is_category or (are_numbers and not self._is_discrete and not column.has_names):
            return cells
        codes, own = np.array(column.codes, np.float32), column.codec.encode(cells)
        numbers = cells.astype(np.float64) - self._firsts[place] if are_numbers else np.full(len(cells), -1)
        if not self._is_discrete and are_numbers:  # A Box holds any number, which counts as the nearest.
            return np.where(np.isin(own, codes) & (np.abs(numbers) > len(codes)), own, numbers)
        is_number = np.isin(numbers, np.arange(len(codes))) & (not (are_values and self._clashes[place]))
        if not (is_number | np.isin(own, codes)).all():
            raise _outside(self.space)
        return np.where(is_number, codes[np.where(is_number, numbers, 0).astype(int)], own)


def actions_of(schema: Schema, low: Array, high: Array) -> OwnActions | ColumnActions:
    space = schema.action_space
    return OwnActions(space) if space and space.is_declared else ColumnActions(schema, low, high)


def _clashes(column: Column, first: int) -> bool:
    """Whether one of the numbers from `first`, which stand for its values, is itself another of them."""
    codes = np.array(column.codes, np.float32)
    own = column.codec.encode(first + np.arange(len(codes)))
    return bool((np.isin(own, codes) & (own != codes)).any())


def _clear_start(column: Column) -> int:
    """0 if that does not clash, else the first value if they count up by one, else just past the last."""
    starts = (0, math.floor(column.codes[0]), math.floor(column.codes[-1]) + 1)
    return next((start for start in starts if not _clashes(column, start)), 0)


def _table(actions: Any, rows: tuple[int, ...], width: int, space: Space[Any]) -> Array:
    """[rows, width], of any type."""
    count = math.prod(rows)
    with suppress(TypeError, ValueError):
        table = np.asarray(actions)
        if table.shape[: len(rows)] == rows and table.size == count * width:
            return table.reshape(count, width)
    batch = f", for each of {count} environments" if rows else ""
    raise UserError(f"The actions do not have the shape of the action space. Give one of {space}{batch}.")


def _outside(space: Space[Any]) -> UserError:
    return UserError(f"An action is outside the action space, {space}. Give one that lies in it.")
