"""Named arrays as steps: the layouts that HDF5 and NPZ files share."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pdmbrl.data.limits import check_shape
from pdmbrl.data.roles import ColumnMapping, assign_roles, listed
from pdmbrl.data.trajectories.dataset import Flags, Floats, Integers, row_blocks
from pdmbrl.data.trajectories.episodes import (
    FLAG_ROLES,
    Steps,
    ends_from_counters,
    ends_from_lengths,
    last_of_runs,
)
from pdmbrl.data.trajectories.fields import Field

ENV_KEYS = ("env_id", "env", "env_name")
LENGTH_KEYS = ("episode_lengths", "traj_lengths")
SPLIT_KEY = "indices"  # the imitation library's: the row at which each later episode starts
D3RLPY_END_KEY = "episode_terminals"
_LAYOUT_KEYS = (*LENGTH_KEYS, SPLIT_KEY, D3RLPY_END_KEY)


def read_arrays(source: str, stored: Mapping[str, Field], columns: ColumnMapping | None) -> Steps:
    """Read arrays with one row a step, or with a leading episode axis."""
    roles = assign_roles(source, [name for name in stored if name not in _LAYOUT_KEYS], columns, "array")
    fields = {role: stored[names[0]] for role, names in roles.names.items()}
    for role, names in roles.names.items():
        if len(names) > 1:
            raise fields[role].error(f"is one of {listed(names)}, which columns.{role} names. Name one array")
    stacked, stacked_shape = _has_episode_axis(fields), fields["action"].shape[:2]
    if stacked:
        fields = {role: f.without_episode_axis() if len(f.shape) > 1 else f for role, f in fields.items()}
    actions = fields["action"]
    check_shape(source, actions.rows or fields["obs"].rows, fields["obs"].width, actions.width)
    if "reward" in fields and fields["reward"].rows == fields["obs"].rows:  # blame the odd one out
        actions.require_shape(fields["obs"].rows, actions.width, repr(fields["obs"].name))
    lengths = np.full(stacked_shape[0], stacked_shape[1]) if stacked else _stored_lengths(stored, actions)
    # With known lengths, owners and flags may be stored once an episode.
    values = {
        role: _per_step(fields[role], role, actions, lengths)
        for role in (*FLAG_ROLES, "start", "episode", "step", "user")
        if role in fields
    }
    flags = {role: values[role] for role in FLAG_ROLES if role in values}
    ends = _explicit_ends(fields, values, lengths)
    counted = values.keys() & {"episode", "start", "step"} == {"step"}
    if D3RLPY_END_KEY in stored:
        stored[D3RLPY_END_KEY].require_shape(actions.rows, 1, repr(actions.name))
        ends = np.append(stored[D3RLPY_END_KEY].flags()[:-1], True)
        # Old d3rlpy files also flag the row before the last as terminal.
        flags = {role: flag & ends for role, flag in flags.items()}
    observations, next_observations = _observations(fields, ends)
    if "reward" in fields:
        fields["reward"].require_shape(actions.rows, 1, repr(actions.name))
    return Steps(
        source=source,
        observations=observations,
        actions=actions.floats(),
        rewards=fields["reward"].floats()[:, 0] if "reward" in fields else None,
        next_observations=next_observations,
        flags=flags,
        ends=ends,
        counted=counted and lengths is None and D3RLPY_END_KEY not in stored,
        owners=values.get("user"),
        discrete_actions=actions.dtype.kind in "biu",
        warnings=roles.warnings(),
    )


def as_text(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _has_episode_axis(fields: Mapping[str, Field]) -> bool:
    """Whether the arrays are [episodes, steps, ...], with or without each episode's final observation."""
    observations, actions = fields["obs"].shape, fields["action"].shape
    if min(len(observations), len(actions)) < 2 or observations[1] - actions[1] not in (0, 1):
        return False
    return len(actions) == 3 or ("reward" in fields and fields["reward"].width > 1)


def _stored_lengths(stored: Mapping[str, Field], actions: Field) -> Integers | None:
    key = next((key for key in (*LENGTH_KEYS, SPLIT_KEY) if key in stored), None)
    if key is None:
        return None
    field = stored[key]
    if field.rows > actions.rows or field.width != 1 or field.dtype.kind not in "iuf":
        raise field.error("does not describe episodes. Store one whole number for each episode")
    numbers = field.labels() if field.rows else np.zeros(0)
    lengths = np.diff(numbers, prepend=0, append=actions.rows) if key == SPLIT_KEY else numbers
    if (wrong := (lengths < 1) | (lengths % 1 != 0)).any():
        raise field.error("gives an episode no whole steps. Correct it", int(wrong.argmax()))
    if lengths.sum() != actions.rows:
        raise field.error(f"adds up to {lengths.sum()} steps, but there are {actions.rows}. Correct it")
    return lengths.astype(np.int64)


def _per_step(field: Field, role: str, actions: Field, lengths: Integers | None) -> NDArray[Any]:
    read = field.flags if role in (*FLAG_ROLES, "start") else field.labels
    if lengths is None or field.rows != len(lengths) or role in ("start", "step"):
        field.require_shape(actions.rows, 1, repr(actions.name))
        return read()
    field.require_shape(len(lengths), 1, "the number of episodes")
    repeated = np.repeat(read(), lengths)
    return repeated & ends_from_lengths(lengths) if role in FLAG_ROLES else repeated


def _explicit_ends(
    fields: Mapping[str, Field], values: Mapping[str, NDArray[Any]], lengths: Integers | None
) -> Flags | None:
    if lengths is not None:
        return ends_from_lengths(lengths)
    if "episode" in values:
        keys = [values[role] for role in ("user", "episode") if role in values]
        ends: Flags = np.logical_or.reduce([last_of_runs(key) for key in keys])
        _, first = np.unique(np.rec.fromarrays([key[ends] for key in keys]), return_index=True)
        if len(first) < ends.sum():
            again = np.setdiff1d(np.arange(ends.sum()), first)[0]
            problem = "returns to an earlier episode. Keep each episode's rows together, in order"
            raise fields["episode"].error(problem, np.flatnonzero(ends)[again - 1] + 1)
        if "step" in values and (back := (values["step"][1:] <= values["step"][:-1]) & ~ends[:-1]).any():
            raise fields["step"].error("does not increase. Sort the rows", int(back.argmax()) + 1)
        return ends
    return ends_from_counters(values, lambda role, row, problem: fields[role].error(problem, row))


def _observations(fields: Mapping[str, Field], ends: Flags | None) -> tuple[Floats, Floats | None]:
    field, actions = fields["obs"], fields["action"]
    if ends is not None and "next_obs" not in fields and field.rows == actions.rows + ends.sum():
        return _split_final_observations(field.floats(), ends)
    field.require_shape(actions.rows, field.width, repr(actions.name))
    if "next_obs" not in fields:
        return field.floats(), None
    fields["next_obs"].require_shape(field.rows, field.width, repr(field.name))
    return field.floats(), fields["next_obs"].floats()


def _split_final_observations(states: Floats, ends: Flags) -> tuple[Floats, Floats]:
    """T + 1 observations an episode as observations and next observations. Reuses the memory of `states`."""
    steps = len(ends)
    following = np.empty((steps, states.shape[1]), dtype=np.float32)
    finished = 0
    for rows in row_blocks(steps, states.shape[1]):
        places = np.arange(rows.start, rows.stop) + finished + np.cumsum(ends[rows]) - ends[rows]
        following[rows] = states[places + 1]
        states[rows] = states[places]
        finished += int(ends[rows].sum())
    return states[:steps], following
