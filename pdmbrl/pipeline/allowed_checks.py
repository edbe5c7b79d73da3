"""Refusing a formula of `allowed`, or an action mask, that can be known to fail. None of it costs epsilon."""

import numpy as np
import torch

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

_STARTS, _MOST_TRIED_VALUES = 256, 32


def stated_rule(allowed: str | None) -> str | None:
    """The formula that the key's value stands for."""
    return None if allowed is None or allowed.strip().casefold() == "none" else allowed


def check_for_logs(text: str | None, data: Trajectories, spaces: Spaces) -> None:
    """Before a run has selected the values of its categories."""
    if text is not None or spaces.schema.masks:
        allowed = Allowed(text, with_found_values(data, spaces.schema))
        refuse_unlisted_values(allowed)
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


def refuse_stranded_steps(allowed: Allowed, box: ActionBox, data: Trajectories) -> None:
    """Refuse logs with a step at which no action is allowed. The message is for the holder alone."""
    books = spellings_of(data)[0]
    for rows in row_blocks(data.steps, data.observation_dim + allowed.schema.choice_dim):
        cells = data.observations[rows].copy()
        for at, column in allowed.schema.categories.items():
            cells[:, at] = codes(cells[:, at], column, books[at])
        if not (has_any := allowed.has_any(box, frames := torch.from_numpy(cells))).all():
            first = int(has_any.int().argmin())
            episode = int(np.searchsorted(data.offsets, rows.start + first, side="right")) - 1
            step = rows.start + first - data.offsets[episode]
            where = f"at step {step} of episode {episode} (both from 0) of {data.source}"
            raise allowed.refusal(frames[first], where)


def check_for_model(text: str, world: Simulator, is_new: bool) -> None:
    """With no logs at hand. A model's states may be unreal, so only what fails at all of them is refused.

    A formula that `is_new` has not been checked against the values in the logs.
    """
    allowed, schema = Allowed(text, world.schema), world.schema
    assert allowed.condition
    if not is_new:
        return
    refuse_unlisted_values(allowed)
    starts = world.reset(_STARTS, torch.Generator(world.device).manual_seed(0))[:, : world.observation_dim]
    starts[:, [at for flags in schema.masks.values() for at in flags]] = 1.0
    named = sorted(at for _, part, at in allowed.condition.places if part == OBSERVED)
    cases = [(at, code) for at in named for code in schema.observations[at].codes[:_MOST_TRIED_VALUES]]
    for at, code in [(0, starts[:, 0]), *cases]:
        frames = starts.clone()
        frames[:, at] = code
        if not allowed.has_any(world.actions, frames).any():
            raise allowed.refusal(frames[0], f"in any of {_STARTS} states of the model, such as one")
