"""Which of a dataset's or a policy's columns hold which part of a space. No cell decides that."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, chain

from pdmbrl.common.errors import UserError
from pdmbrl.tasks.schema import Schema
from pdmbrl.tasks.structure import Part, Structure


@dataclass(frozen=True)
class Side:
    """What is known of the observations, or of the actions, of some data or of a policy."""

    width: int
    names: Sequence[str] = ()
    """One for each column, or none."""
    structure: Structure | None = None


def sides_of(schema: Schema, by_name: bool = True) -> tuple[Side, Side]:
    """Its observations and its actions. Without `by_name`, the columns' names are passed over."""
    seen, taken = (
        Side(len(columns), [column.name for column in columns if by_name], structure)
        for columns, structure in (
            (schema.observations, schema.observation_space),
            (schema.actions, schema.action_space),
        )
    )
    return seen, taken


class MismatchError(UserError):
    """Says what two sides hold. The caller adds whose they are, and the remedy."""


def arranged(space: Structure, side: Side, may_be_one_hot: bool) -> Structure:
    """`space` with its columns where `side` has them.

    Parts with names go by those. Columns that are only numbered are in the space's own order, and if they
    are too few or too many, that is left to the caller to see.
    """
    if space.is_nested and side.structure is not None and side.structure.is_nested:
        return _placed(space, _by_path(space, side.structure), may_be_one_hot, side.structure)
    has_keys = any(isinstance(key, str) for part in space.parts for key in part.path)
    if has_keys and (not _are_numbered(side.names) or _all_appear(space, side.names)):
        return _placed(space, _by_column_name(space, side.names), may_be_one_hot, None)
    own = Structure(parts=tuple(part.model_copy(update={"one_hot": False}) for part in space.parts))
    found = own.one_hot() if may_be_one_hot and side.width != own.width else own
    return Structure(parts=found.parts, as_vector=may_be_one_hot and (own.is_nested or found != own))


def order_of(side: Side, wanted: Structure) -> list[int]:
    """For each of the columns that `wanted` lays out, its place in `side`. Both have named parts."""
    found = arranged(wanted, side, may_be_one_hot=True)
    if [part.width for part in found.parts] != [part.width for part in wanted.parts]:
        raise MismatchError("discrete parts that are one-hot in only one of the two")
    pairs = zip(chain(*wanted.part_places), chain(*found.part_places), strict=True)
    return [place for _, place in sorted(pairs)]


def _placed(
    space: Structure, places: list[Sequence[int]], may_be_one_hot: bool, other: Structure | None
) -> Structure:
    parts = []
    for part, own in zip(space.parts, places, strict=True):
        one_hot = may_be_one_hot and part.has_one_hot and len(own) != part.size
        parts.append(part.model_copy(update={"one_hot": one_hot}))
        if len(own) != parts[-1].width:
            raise MismatchError(f"{len(own)} values for {part.name}, where {part.space} has {part.size}")
    order = tuple(place for own in places for place in own)
    is_sorted = order == tuple(range(len(order)))
    return Structure(
        parts=tuple(parts), places=() if is_sorted else order, as_vector=other is not None and other.as_vector
    )


def _by_path(space: Structure, other: Structure) -> list[Sequence[int]]:
    found = {part.name: (part, own) for part, own in zip(other.parts, other.part_places, strict=True)}
    for name in found.keys() - {part.name for part in space.parts}:
        # One array may hold the like parts of a Tuple, one after another.
        depth, own = len(found[name][0].path), found[name][1]
        inner = [part for part in space.parts if part.name.startswith(f"{name}/")]
        is_tuple = all(isinstance(key, int) for part in inner for key in part.path[depth:])
        if is_tuple and sum(part.size for part in inner) == len(own):
            stops = accumulate(part.size for part in inner)
            found |= {p.name: (p, own[stop - p.size : stop]) for p, stop in zip(inner, stops, strict=True)}
            del found[name]
    if found.keys() != {part.name for part in space.parts}:
        raise MismatchError(f"the parts {other.described()}, where the space has {space.described()}")
    for part in space.parts:
        theirs = found[part.name][0]
        if theirs.choices and part.choices and theirs.choices != part.choices:
            raise MismatchError(f"{theirs.space} for {part.name}, where the space has {part.space}")
        if min(len(_axes(theirs)), len(_axes(part))) > 1 and _axes(theirs) != _axes(part):
            raise MismatchError(f"the shape {theirs.shape} for {part.name}, where the space has {part.shape}")
    return [found[part.name][1] for part in space.parts]


def _by_column_name(space: Structure, names: Sequence[str]) -> list[Sequence[int]]:
    """A column belongs to the part whose name ends last in its own: `obs_arm_pos_0` to `arm/pos`."""
    labels = [_words(part.name) for part in space.parts]
    places: list[list[int]] = [[] for _ in labels]
    for place, name in enumerate(names):
        words = _words(name)
        ranks = [
            (words.rfind(label) + len(label), len(label)) if label in words else (0, 0) for label in labels
        ]
        if max(ranks) == (0, 0) or ranks.count(max(ranks)) > 1:
            raise MismatchError(f"the column {name!r}, which is not named after one of {space.described()}")
        places[ranks.index(max(ranks))].append(place)
    return list(places)


def _words(name: str) -> str:
    """`armPos[2]` and `arm/pos_2` both give ` arm pos 2 `."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    return " ".join(["", *re.findall(r"[^\W\d_]+|\d+", spaced), ""])


def _are_numbered(names: Sequence[str]) -> bool:
    """Whether they are the parts of one wide field, such as obs_0 and obs_1, or say nothing at all."""
    words = [_words(name).split() for name in names]
    if len(words) < 2:
        return True
    return all(own and own[-1].isdecimal() and own[:-1] == words[0][:-1] for own in words)


def _all_appear(space: Structure, names: Sequence[str]) -> bool:
    """Whether every part is named, as keys such as `x1` and `x2` are by columns that look numbered."""
    text = "|".join(map(_words, names))
    return len(space.parts) > 1 and all(_words(part.name) in text for part in space.parts)


def _axes(part: Part) -> tuple[int, ...]:
    return tuple(length for length in part.shape if length > 1)
