"""`Trajectories` that a user built, checked as a file would be."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pdmbrl.common.errors import UserError
from pdmbrl.data.limits import check_shape
from pdmbrl.data.trajectories.dataset import Flags, Floats, Integers, Trajectories, row_blocks
from pdmbrl.data.trajectories.fields import Field, not_finite
from pdmbrl.data.trajectories.identifiers import Identifiers
from pdmbrl.data.trajectories.memory import as_array
from pdmbrl.data.trajectories.name_codes import Labels
from pdmbrl.data.trajectories.steps import NOT_A_PROPENSITY, codes_by_appearance
from pdmbrl.tasks.env_spec import is_plain_setting, reference_returns
from pdmbrl.tasks.spelling import text_of


def validated(data: Trajectories) -> Trajectories:
    """The same episodes with the documented types. Arrays that have those already are shared, not copied."""
    observations, actions = _field(data, "observations"), _field(data, "actions")
    steps = observations.rows
    check_shape(data.source, steps, observations.width, actions.width)
    offsets = _offsets(_field(data, "offsets"), steps)
    owners = None if data.owners is None else _field(data, "owners", len(offsets) - 1).ordinals(Labels())
    _check_description(data)
    for names, width in ((data.observation_names, observations.width), (data.action_names, actions.width)):
        if len(names) not in (0, width) or not all(isinstance(name, str) for name in names):
            raise UserError(
                f"{data.source}: {len(names)} names do not fit {width} columns. Give one for each."
            )
    return replace(
        data,
        observations=_floats(data, "observations", steps, observations.width, missing=True),
        actions=_floats(data, "actions", steps, actions.width),
        rewards=None if data.rewards is None else _floats(data, "rewards", steps, 1)[:, 0],
        next_observations=_floats(data, "next_observations", steps, observations.width, missing=True),
        has_next=_field(data, "has_next", steps).flags(),
        terminated=_terminations(data, offsets),
        offsets=offsets,
        owners=None if owners is None else codes_by_appearance(owners),
        identifiers=_identifiers(data, len(offsets) - 1),
        action_bounds=None if data.action_bounds is None else _bounds(data, actions.width),
        discrete_actions=bool(data.discrete_actions) or actions.dtype.kind in "biu",
        propensities=None if data.propensities is None else _propensities(data, steps),
        measures={name: _measure(data, name, steps) for name in data.measures},
        groups=None if data.groups is None else _groups(data, len(offsets) - 1),
    )


def _field(data: Trajectories, name: str, rows: int | None = None, width: int = 1) -> Field:
    field = Field.of(data.source, name, as_array(getattr(data, name)))
    if rows is not None:
        field.require_shape(rows, width, "'offsets'" if name == "owners" else "'observations'")
    return field


def _floats(data: Trajectories, name: str, steps: int, width: int, missing: bool = False) -> Floats:
    field, array = _field(data, name, steps, width), getattr(data, name)
    if type(array) is not np.ndarray or array.dtype != np.float32 or not array.flags.carray:
        return field.floats(missing=missing)
    numbers: Floats = array.reshape(steps, width)
    for rows in row_blocks(steps, width):
        if (wrong := np.isinf(numbers[rows]) if missing else ~np.isfinite(numbers[rows])).any():
            row, column = np.argwhere(wrong)[0] + (rows.start, 0)
            raise field.error(not_finite(numbers[row, column], column), row)
    return numbers


def _propensities(data: Trajectories, steps: int) -> Floats:
    propensities = _floats(data, "propensities", steps, 1)[:, 0]
    if (impossible := propensities <= 0).any():
        raise _field(data, "propensities").error(NOT_A_PROPENSITY, impossible.argmax())
    return propensities


def _measure(data: Trajectories, name: str, steps: int) -> Floats:
    field = Field.of(data.source, name, as_array(data.measures[name]))
    field.require_shape(steps, 1, "'observations'")
    return field.floats(missing=True)[:, 0]


def _groups(data: Trajectories, episodes: int) -> NDArray[np.object_]:
    _field(data, "groups").require_shape(episodes, 1, "'offsets'")
    return np.array([text_of(value) for value in as_array(data.groups).ravel()], object)


def _identifiers(data: Trajectories, episodes: int) -> Identifiers:
    """Those that a reader found, unless the episodes or owners have been replaced since."""
    found = data.identifiers if data.identifiers.fits(episodes) else Identifiers()
    names = {role: names for role, names in found.names.items() if role != "user"}
    if data.owners is not None:
        given, read = _field(data, "owners").labels(), found.names.get("user")
        if read is not None and np.array_equal(codes_by_appearance(read), codes_by_appearance(given)):
            return found
        names["user"] = given
    return replace(found, names=names, columns=found.columns | {"user": "owners"})


def _offsets(field: Field, steps: int) -> Integers:
    if field.rows > 1 and field.width == 1 and field.dtype.kind in "iu":
        offsets = field.labels().astype(np.int64)
        if offsets[0] == 0 and offsets[-1] == steps and (np.diff(offsets) > 0).all():
            return offsets
    raise field.error(
        f"must rise from 0 to {steps} in whole numbers. Give the row at which each episode starts"
    )


def _terminations(data: Trajectories, offsets: Integers) -> Flags:
    field = _field(data, "terminated", int(offsets[-1]))
    flags = field.flags()
    inside = flags.copy()
    inside[offsets[1:] - 1] = False
    if inside.any():
        raise field.error("is True inside an episode. Start a new episode after it", inside.argmax())
    return flags


def _bounds(data: Trajectories, width: int) -> tuple[Floats, Floats]:
    bounds: Any = as_array(data.action_bounds)
    if bounds.shape != (2, width) or bounds.dtype.kind not in "iuf" or not (bounds[0] <= bounds[1]).all():
        raise UserError(f"{data.source}: action_bounds must be (low, high), of {width} numbers each.")
    return bounds[0].astype(np.float32), bounds[1].astype(np.float32)


def _check_description(data: Trajectories) -> None:
    for name in ("env_id", "recorded_env_id"):
        if not isinstance(getattr(data, name), str | None):
            raise UserError(f"{data.source}: {name} must be an environment's id, or None.")
    for key, value in data.env_settings.items():
        if not is_plain_setting(key, value):
            raise UserError(
                f"{data.source}: the env_settings {key!r} must be a number or a short list of them."
            )
    if data.reference_returns is not None and reference_returns(*data.reference_returns) is None:
        raise UserError(f"{data.source}: reference_returns must be two numbers, the lower one first.")
