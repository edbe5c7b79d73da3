"""What a table's file can leave open, and the user's keys settle."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pdmbrl.common.errors import UserError

READING_KEYS = ("sheet", "codes", "quotes", "rules", "decimal")
"""The keys under `columns` that are settled here. A format that has no use for one ignores it."""
# Under these one unit can change how another is read, so they go by words that no user's settings can hold.
LENIENT: Mapping[str, str] = {"rules": secrets.token_hex()}
EARLIER: Mapping[str, str] = {"rules": secrets.token_hex()}
"""Lenient, and with the cells' values as they were for the runs that `migrations.readings` names."""


@dataclass(frozen=True)
class Reading:
    encoding: str | None = None
    date_format: str | None = None
    sheet: str | None = None
    codes: str | Sequence[str] = ()
    """The columns that are read as their stored numbers, and not as their value labels."""
    multiline: bool = False
    """Whether any quoted cell may span lines, even one that could have swallowed a record."""
    lenient: bool = False
    """Whether the data is taken at its word, as suits data that holds nobody's records."""
    decimal: str | None = None
    """The decimal mark, "point" or "comma". The other one then groups thousands."""
    checks_cells: bool = True
    """If not, no cell is refused for being ambiguous."""

    def with_keys(self, columns: Mapping[str, Any]) -> "Reading":
        sheet, is_earlier = columns.get("sheet"), reads_as_earlier(columns)
        if (rules := columns.get("rules")) not in (None, LENIENT["rules"], EARLIER["rules"]):
            raise UserError("There is no key columns.rules. Leave it out.")
        return replace(
            self,
            sheet=None if sheet is None else str(sheet),
            codes=columns.get("codes") or (),
            multiline=_choice(columns, "quotes", "multiline") is not None,
            lenient=rules is not None,
            decimal=_choice(columns, "decimal", "point", "comma"),
            checks_cells=not is_earlier,
        )


def reads_as_earlier(columns: Mapping[str, Any] | None) -> bool:
    return (columns or {}).get("rules") == EARLIER["rules"]


def _choice(columns: Mapping[str, Any], key: str, *words: str) -> str | None:
    if (value := columns.get(key)) is None:
        return None
    if (word := str(value).strip().casefold()) not in words:
        raise UserError(
            f"columns.{key} is {str(value)[:40]!r}. Set it to {' or '.join(words)}, or leave it out."
        )
    return word
