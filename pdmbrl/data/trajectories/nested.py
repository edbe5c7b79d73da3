"""Observations and actions that are stored in parts, as those of Dict and Tuple spaces are."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any

import numpy as np

from pdmbrl.data.roles import VECTOR_ROLES, usual_role
from pdmbrl.data.trajectories.array_roles import plain_role
from pdmbrl.data.trajectories.fields import Field
from pdmbrl.tasks.structure import Part, Path, Structure


def stored_structure(names: Sequence[str], fields: Sequence[Field]) -> Structure | None:
    """The keys and shapes of the `fields` of one role. None where their names only give their order."""
    if not all("/" in name for name in names) and (len(names) < 2 or all(f.width == 1 for f in fields)):
        return None
    paths = [_keys(name) for name in names]
    stops = list(accumulate(field.width for field in fields))
    # Keys that count from 0 are the places of a Tuple, and any others are those of a Dict.
    for own in ([tuple(int(key) if key.isdecimal() else key for key in path) for path in paths], paths):
        with suppress(TypeError, ValueError):
            order = sorted(range(len(own)), key=own.__getitem__)
            parts = tuple(Part(path=own[index], shape=fields[index].shape[1:]) for index in order)
            places = [at for index in order for at in range(stops[index] - fields[index].width, stops[index])]
            is_numbered = "/" not in names[0] and all(path[0].isdecimal() for path in paths)
            return (
                None
                if is_numbered
                else Structure(parts=parts, places=() if order == sorted(order) else tuple(places))
            )
    return None


def _keys(name: str) -> tuple[str, ...]:
    """`observations/arm/speed` gives (arm, speed), and `obs_speed` gives (speed,)."""
    steps = [key.removeprefix("_index_") for key in name.split("/")]
    roles = [usual_role(key) for key in steps]
    if len(steps) == 1:
        return (roles[0][1] if roles[0] and roles[0][1] else name,)
    group = next((depth for depth, role in enumerate(roles[:-1]) if role and role[0] in VECTOR_ROLES), 0)
    return tuple(steps[group + 1 :])


def minari_structure(leaves: Iterable[tuple[Path, Mapping[str, Any], bool]]) -> Structure | None:
    """From each part's path, Minari's description of its space, and whether it is read as one-hot.

    None for a space past the limits, whose numbers can be read all the same.
    """
    with suppress(KeyError, TypeError, ValueError):
        return Structure(parts=tuple(_minari_part(*leaf) for leaf in leaves))
    return None


def _minari_part(path: Path, space: Mapping[str, Any], one_hot: bool) -> Part:
    if space["type"] == "Box":
        low, high = np.array(space["low"]), np.array(space["high"])
    elif space["type"] == "MultiBinary":
        low, high = np.zeros(space["n"], int), np.ones(space["n"], int)
    else:
        counts = np.array(space["n" if space["type"] == "Discrete" else "nvec"])
        low = np.broadcast_to(space.get("start", 0), counts.shape)
        high = low + counts - 1
    return Part.between(
        low, high, path=path, kind=space["type"], dtype=space.get("dtype", "int8"), one_hot=one_hot
    )


def in_parts(value: Any) -> Any:
    """Values of a Tuple space as a mapping of its parts, if no single array can hold them. Else `value`.

    They may be a batch, with an array for each part, or a list with a tuple for each step.
    """
    if not isinstance(value, list | tuple) or not value:
        return value
    if isinstance(value, tuple) and _is_mixed(value):
        if all(isinstance(item, Mapping) and item.keys() == value[0].keys() for item in value):
            return list(value)  # One record for each step, as `zip` gives them.
        lengths = {shape[:1] for shape in _shapes(value)}
        are_alike = all(type(item) is type(value[0]) and _shapes(item) == _shapes(value[0]) for item in value)
        if len(lengths) == 1 and lengths != {()} and not are_alike:
            return dict(enumerate(value))
    first = value[0]
    are_steps = isinstance(first, tuple) and all(isinstance(s, tuple) and len(s) == len(first) for s in value)
    return dict(enumerate(map(list, zip(*value, strict=True)))) if are_steps and _is_mixed(first) else value


def _is_mixed(items: tuple[Any, ...]) -> bool:
    """Whether they cannot be the rows of one array."""
    try:
        return np.asarray(items).dtype == object and any(isinstance(item, Mapping | tuple) for item in items)
    except ValueError:
        return True


def _shapes(value: Any) -> list[tuple[int, ...]]:
    """Of the arrays that nested tuples and mappings hold."""
    if isinstance(value, tuple | Mapping):
        items = value.values() if isinstance(value, Mapping) else value
        return [shape for item in items for shape in _shapes(item)]
    return [(len(value),) if isinstance(value, list) else np.shape(value)]


def with_tuples_in_parts(
    data: Any, observations: Structure | None, actions: Structure | None, columns: Mapping[str, Any]
) -> Any:
    """`data` in memory, with each batch of a space that has a Tuple as a mapping of its parts.

    Only the space tells a tuple of like parts from a tuple of steps.
    """
    spaces = {
        role: space
        for role, space in (("obs", observations), ("next_obs", observations), ("action", actions))
        if space and any(isinstance(key, int) for part in space.parts for key in part.path)
    }

    def split(key: Any, value: Any) -> Any:
        space = spaces.get(plain_role(str(key), columns) or "")
        return _named(value) if space and _is_batch_of(value, space) else value

    def episode(own: Any) -> Any:
        return {key: split(key, value) for key, value in own.items()} if isinstance(own, Mapping) else own

    if not spaces:
        return data
    return list(map(episode, data)) if isinstance(data, list | tuple | Iterator) else episode(data)


def _is_batch_of(value: Any, space: Structure) -> bool:
    arrays, keys = space.split(value), {part.path[0] for part in space.parts}
    if arrays is None or (isinstance(value, tuple) and len(value) != len(keys)):
        return False
    pairs = zip(space.parts, arrays, strict=True)
    return all(isinstance(array, list) or getattr(array, "ndim", 0) > len(p.shape) for p, array in pairs)


def _named(value: Any) -> Any:
    if not isinstance(value, tuple | Mapping):
        return value
    items = enumerate(value) if isinstance(value, tuple) else value.items()
    return {key: _named(item) for key, item in items}
