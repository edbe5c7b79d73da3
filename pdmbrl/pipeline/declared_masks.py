"""Which flag of `columns.action_mask` belongs to which action value. Names alone decide it."""

import re
from collections.abc import Mapping, Sequence

from pdmbrl.common.errors import UserError
from pdmbrl.data.roles import ABSENT, listed, matching, patterns_of
from pdmbrl.tasks.schema import Column, Schema
from pdmbrl.tasks.spelling import folded

_KEY = "columns.action_mask"


def with_masks(
    schema: Schema, key: str | Sequence[str] | None, stated: Mapping[str, Sequence[object]]
) -> Schema:
    """`stated` are the values of actions in the order in which the user listed them."""
    names = [column.name for column in schema.observations]
    if key is None or (patterns := patterns_of(key, names)) == [ABSENT]:
        return schema
    if not schema.action_groups:
        raise UserError(
            f"{_KEY} is for discrete actions, and there is none. List an action's values with "
            "action_values.COLUMN=[...], or limit an amount with `allowed`."
        )
    found = [_flags(schema, pattern) for pattern in patterns]
    flags = list(dict.fromkeys(name for own in found for name in own))
    discrete = {at: column for at, column in enumerate(schema.actions) if column.is_category}
    masks = {at: own for at, column in discrete.items() if (own := _by_name(column, flags))}
    if sorted(name for own in masks.values() for name in own) != sorted(flags):
        is_ordered = all(len(own) == 1 for own in found) or all(name[-1].isdigit() for name in flags)
        if not is_ordered or len(flags) != sum(len(column.codes) for column in discrete.values()):
            raise _mismatch(flags, next(iter(discrete.values())))
        in_turn = iter(flags)
        for at, column in discrete.items():
            by_code = {column.code_of(v): next(in_turn) for v in stated.get(column.name, column.values or ())}
            masks[at] = [by_code[code] for code in column.codes]
    return schema.changed(
        observations=tuple(c.with_values((0, 1)) if c.name in flags else c for c in schema.observations),
        actions=tuple(
            c.model_copy(update={"mask": tuple(masks.get(at, ()))}) for at, c in enumerate(schema.actions)
        ),
    )


def _flags(schema: Schema, pattern: str) -> list[str]:
    """The observations that it names: columns, those of one wide array, or a part of a Dict."""
    names, space = [column.name for column in schema.observations], schema.observation_space
    stem = pattern.removeprefix("infos/")
    found = matching(names, stem) or matching(names, f"{stem}_[0-9]*")
    for part, places in zip(space.parts, space.part_places, strict=True) if space and not found else ():
        if part.path and matching([str(part.path[-1])], pattern.rpartition("/")[2]):
            found += [names[place] for place in places]
    if not found:
        raise UserError(f"{_KEY} names {pattern!r}, and no column has that name. Check its spelling.")
    return found


def _by_name(column: Column, flags: Sequence[str]) -> list[str] | None:
    """The flags whose names differ by just the `column`'s values, as ok_email and ok_call do."""
    by_key = {_key(name): name for name in flags}
    values = [_key(str(value)) for value in column.codec.own_values]
    found = {}
    for key in by_key:
        for match in re.finditer(re.escape(values[0]), key):
            before, after = key[: match.start()], key[match.end() :]
            if all(before + value + after in by_key for value in values):
                found[before + after] = [by_key[before + value + after] for value in values]
    if len(found) > 1:
        found = {rest: own for rest, own in found.items() if _key(column.name) in rest}
    return next(iter(found.values())) if len(found) == 1 else None


def _key(name: str) -> str:
    return re.sub(r"[ _]+", "_", folded(name))


def _mismatch(flags: Sequence[str], column: Column) -> UserError:
    values = list(map(str, column.codec.own_values))
    return UserError(
        f"{_KEY} names {listed(flags)}, which are not one flag for each value of a discrete action, such as "
        f"{column.name} with {listed(values)}. Name each flag after its value, as in ok_{values[0]}, or list "
        "them all in the order of action_values."
    )
