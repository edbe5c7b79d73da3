"""One column has one limit, however its name is spelt."""

from collections.abc import Collection, Iterable, Mapping
from typing import TypeVar

from pdmbrl.common.errors import UserError
from pdmbrl.data.roles import matching

Setting = TypeVar("Setting")


def spellings_among(known: Collection[str], names: Iterable[str]) -> dict[str, str]:
    """Each name as the `known` columns spell it, if it stands for just one of them."""
    found = {name: matching(list(known), name) for name in names}
    return {name: own[0] if len(own) == 1 else name for name, own in found.items()}


def first_spellings(columns: Mapping[str, str]) -> dict[str, str]:
    """Given the column of each name: for each name, the first that stands for the same column."""
    firsts: dict[str, str] = {}
    return {name: firsts.setdefault(column, name) for name, column in columns.items()}


def respelt(limits: Mapping[str, Setting], spellings: Mapping[str, str]) -> dict[str, Setting]:
    """Refuses two limits on one column."""
    given: dict[str, str] = {}
    for name in limits:
        if (first := given.setdefault(spellings.get(name, name), name)) != name:
            raise UserError(f"limits.{first} and limits.{name} name the same column. Leave one of them out.")
    return {column: limits[name] for column, name in given.items()}
