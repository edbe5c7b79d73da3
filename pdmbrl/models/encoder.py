"""States in the task's units, as the networks' inputs. `tasks.schema` says what a state and a frame hold."""

import math
from collections.abc import Callable
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from pdmbrl.models.scalers import ActionBox, Scaler
from pdmbrl.tasks.schema import HARMONICS, MOST_ONE_HOT, Column, Schema

_ONE_HOT_HEIGHT = 2.0
_MOST_COMPARED = 64


class Encoder(Scaler):
    """Numbers are standardised, periodic ones become waves, and each category becomes its row of `codes`.

    A missing number counts as its centre, and a missing category as "other". A nearly constant number
    is held within one spread, since few units or none have taught what lies beyond.
    """

    codes: Tensor
    _constant: Tensor

    def __init__(self, schema: Schema, actions: ActionBox) -> None:
        columns = schema.observations
        super().__init__(np.zeros(len(columns)), np.ones(len(columns)))
        # In a tuple, so that its bounds are stored once, by its owner.
        self.schema, self._actions = schema, (actions,)
        self.numbers = [index for index, c in enumerate(columns) if not (c.is_category or c.period)]
        self._periodic = [index for index, column in enumerate(columns) if column.period]
        sizes = [len(column.codes) + 1 for column in schema.categories.values()]
        self.slots = {
            index: slice(stop - size, stop)
            for index, size, stop in zip(schema.categories, sizes, accumulate(sizes), strict=True)
        }
        if sizes:
            self.register_buffer("codes", torch.zeros(sum(sizes), MOST_ONE_HOT))
        for index, column in schema.categories.items():
            self.register_buffer(f"_values_{index}", torch.tensor([*column.codes, column.other]), False)
            if (count := len(column.codes)) <= MOST_ONE_HOT:
                self.codes[self.slots[index]][:count].diagonal().fill_(_ONE_HOT_HEIGHT)
        self._has_constants = any(column.constant for column in columns)
        if self._has_constants:
            self.register_buffer(
                "_constant", torch.tensor(self._inputs_of(lambda column: column.constant)), False
            )

    def forward(self, states: Tensor) -> Tensor:
        """[..., state_dim] -> [..., state_width]"""
        inputs = self._inputs(states)
        return torch.where(self._constant, inputs.clamp(-1, 1), inputs) if self._has_constants else inputs

    def _inputs(self, states: Tensor) -> Tensor:
        if self.schema.is_plain:
            return _filled(super().forward(states))
        size, taken = len(self.centre), len(self.schema.actions)
        parts = self._frame(states[..., :size])
        if self.schema.history > 1:
            earlier = states[..., size:].unflatten(-1, (self.schema.history - 1, size + taken))
            steps = [*self._frame(earlier[..., :size]), self._actions[0](earlier[..., size:])]
            parts.append(torch.cat(steps, -1).flatten(-2))
        return torch.cat(parts, -1)

    def standardised(self, frames: Tensor) -> Tensor:
        """[..., columns], with 0 for a category and for what is missing."""
        values = _filled(super().forward(frames))
        values[..., list(self.slots)] = 0.0
        return values

    def places(self, frames: Tensor, index: int) -> Tensor:
        """[..., columns] -> [...]: the place of column `index` among its values, with "other" last."""
        values, given = self.values(index)[:-1], frames[..., index]
        if len(values) <= _MOST_COMPARED or torch.compiler.is_exporting() or torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
            matches = torch.cat([given[..., None] == values, torch.ones_like(given[..., None]).bool()], -1)
            return matches.float().argmax(-1)
        nearest = torch.searchsorted(values, given.contiguous()).clamp(max=len(values) - 1)
        return torch.where(values[nearest] == given, nearest, len(values))

    def values(self, index: int) -> Tensor:
        """[values + 1]: the codes of column `index`, and that of "other"."""
        values: Tensor = getattr(self, f"_values_{index}")
        return values

    def table(self, index: int) -> Tensor:
        """[values + 1, width]: the inputs that stand for each of them."""
        return self.codes[self.slots[index], : self.schema.observations[index].width]

    def external_inputs(self) -> list[bool]:
        """[state_width]: which inputs no action influences. A clock is among them."""
        return self._inputs_of(lambda column: column.external or column.step is not None)

    def _inputs_of(self, is_chosen: Callable[[Column], bool]) -> list[bool]:
        columns = self.schema.observations
        order = [columns[index] for index in (*self.numbers, *self._periodic, *self.slots)]
        frame = [is_chosen(column) for column in order for _ in range(column.width)]
        return frame + (self.schema.history - 1) * (frame + [False] * self.schema.action_width)

    def first_states(self, frames: Tensor) -> Tensor:
        """[rows, columns] -> [rows, state_dim], as if that frame had stood since before the episode."""
        if self.schema.history == 1:
            return frames
        actions = self._actions[0]
        idle = actions.restore(frames.new_zeros(len(frames), self.schema.choice_dim))
        return torch.cat([frames, *[frames, idle] * (self.schema.history - 1)], 1)

    def following(self, states: Tensor, actions: Tensor, frames: Tensor) -> Tensor:
        """The states [rows, state_dim] after `actions` have led to `frames`."""
        if self.schema.history == 1:
            return frames
        size = len(self.centre)
        return torch.cat([frames, states[:, :size], actions, states[:, size:]], 1)[:, : states.shape[1]]

    def _frame(self, frames: Tensor) -> list[Tensor]:
        parts = [_filled(super().forward(frames))[..., self.numbers]] if self.numbers else []
        for index in self._periodic:
            period = self.schema.observations[index].period or 1.0
            turns = torch.arange(1, HARMONICS + 1, device=frames.device) * (2 * math.pi / period)
            angles = frames[..., index, None] * turns
            parts += [_filled(math.sqrt(2) * wave(angles)) for wave in (torch.sin, torch.cos)]
        return parts + [self.table(index)[self.places(frames, index)] for index in self.slots]


def _filled(values: Tensor) -> Tensor:
    return torch.where(values.isnan(), 0.0, values)
