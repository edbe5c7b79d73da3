"""Refusing a formula of `allowed`, or an action mask, that can be known to fail. None of it costs epsilon."""

import numpy as np
import torch

from pdmbrl.common.console import warn
from pdmbrl.common.errors import UserError
from pdmbrl.data.roles import listed
from pdmbrl.data.trajectories.dataset import Trajectories, row_blocks
from pdmbrl.models.actions import action_coder
from pdmbrl.models.allowed import Allowed
from pdmbrl.models.scalers import ActionBox
from pdmbrl.models.spaces import Spaces
from pdmbrl.models.world import Simulator
from pdmbrl.pipeline.declared_schema import with_found_values
from pdmbrl.stages.shared.category_values import codes, spellings_of
from pdmbrl.tasks.formula import OBSERVED
from pdmbrl.tasks.schema import Schema

_STATES, _FEWEST_STATES = 4096, 64
_MOST_OVERRIDDEN = 0.1


def stated_rule(allowed: str | None) -> str | None:
    """The formula that the key's value stands for."""
    return None if allowed is None or allowed.strip().casefold() == "none" else allowed


def check_for_logs(text: str | None, data: Trajectories, spaces: Spaces) -> None:
    """Before a run has selected the values of its categories."""
    if text is not None or spaces.schema.masks:
        allowed = Allowed(text, with_found_values(data, spaces.schema))
        refuse_unlisted_values(allowed)
        _check_flags(data, spaces.schema)
        refuse_stranded_steps(
            allowed, action_coder(spaces.action_low, spaces.action_high, spaces.schema), data
        )


def refuse_unlisted_values(allowed: Allowed) -> None:
    """A misspelt value would protect nobody."""
    for (column, _, _), value in allowed.condition.unlisted if allowed.condition else ():
        assert allowed.condition
        raise allowed.condition.error(
            f"compares {column.name} with {value!r}, which is not among its values: "
            f"{listed(list(map(str, column.codec.own_values))) or 'it has none'}. Use those, or train a new "
            f"model with the value listed in categories.{column.name}"
        )


def _check_flags(data: Trajectories, schema: Schema) -> None:
    """Flags that forbid much of what was done are the wrong way round, or belong to other values or steps."""
    books, action_books = spellings_of(data)
    for at, places in schema.masks.items():
        column = schema.actions[at]
        taken, overridden = codes(data.actions[:, at], column, action_books[at]), 0
        for code, place in zip(column.codes, places, strict=True):
            flag = schema.observations[place]
            cells = codes(data.observations[:, place], flag, books[place])
            if (cells == flag.other).any():
                raise UserError(
                    f"{data.source}: {flag.name} of columns.action_mask is no flag "
                    f"{_step_at(data, int((cells == flag.other).argmax()))}. Write 1 or 0, or yes or no."
                )
            overridden += int(((taken == np.float32(code)) & (cells == 0)).sum())
        problem = (
            f"{data.source}: at {overridden:,} steps, the flag of the {column.name} that was taken is 0."
        )
        if overridden > _MOST_OVERRIDDEN * data.steps:
            raise UserError(
                f"{problem} Check that 1 means allowed, that each flag is on the row of its action, and that "
                f"these are in the order of the values: {listed(column.mask)}."
            )
        if overridden:
            warn(f"{problem} Those steps are learned from, and the policy still keeps the flags.")


def _step_at(data: Trajectories, row: int) -> str:
    episode = int(np.searchsorted(data.offsets, row, side="right")) - 1
    return f"at step {row - data.offsets[episode]} of episode {episode} (both from 0)"


def refuse_stranded_steps(allowed: Allowed, box: ActionBox, data: Trajectories) -> None:
    """Refuse logs with a step at which no action is allowed. The message is for the holder alone."""
    books = spellings_of(data)[0]
    for rows in row_blocks(data.steps, data.observation_dim + allowed.schema.choice_dim):
        cells = data.observations[rows].copy()
        for at, column in allowed.schema.categories.items():
            cells[:, at] = codes(cells[:, at], column, books[at])
        if not (has_any := allowed.has_any(box, frames := torch.from_numpy(cells))).all():
            first = int(has_any.int().argmin())
            raise allowed.refusal(frames[first], f"{_step_at(data, rows.start + first)} of {data.source}")


def check_for_model(text: str, world: Simulator, is_new: bool) -> None:
    """With no logs at hand. A formula that `is_new` has not been checked against the values in them.

    Made-up states may be unreal, so it is refused only if it fails at all of them, or all with some value.
    """
    allowed, schema = Allowed(text, world.schema), world.schema
    if not (is_new and allowed.condition):
        return
    refuse_unlisted_values(allowed)
    generator = torch.Generator().manual_seed(0)
    frames = world.observations.restore(2 * torch.randn(_STATES, world.observation_dim, generator=generator))
    for at, column in schema.categories.items():
        places = torch.randint(max(1, len(column.codes)), (_STATES,), generator=generator)
        frames[:, at] = world.observations.values(at)[places]
    frames[:, [at for flags in schema.masks.values() for at in flags]] = 1.0
    has_any = allowed.has_any(world.actions, frames)
    named = sorted(at for _, part, at in allowed.condition.places if part == OBSERVED)
    cases = [frames[:, at] == code for at in named for code in schema.observations[at].codes]
    for rows in (torch.ones_like(has_any), *cases):
        if rows.sum() >= _FEWEST_STATES and not has_any[rows].any():
            where = f"in any of {int(rows.sum()):,} made-up states" + ", such as this one" * bool(named)
            raise allowed.refusal(frames[rows][0], where)
