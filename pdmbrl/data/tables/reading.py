"""What a table's file can leave open, and the user's keys settle."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pdmbrl.common.errors import UserError

READING_KEYS = ("sheet", "codes", "quotes", "rules")
"""The keys under `columns` that are settled here. A format that has no use for one ignores it."""
LENIENT: Mapping[str, str] = {"rules": "lenient"}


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

    def with_keys(self, columns: Mapping[str, Any]) -> "Reading":
        sheet = columns.get("sheet")
        return replace(
            self,
            sheet=None if sheet is None else str(sheet),
            codes=columns.get("codes") or (),
            multiline=_is_set(columns, "quotes", "multiline"),
            lenient=_is_set(columns, "rules", "lenient"),
        )


def _is_set(columns: Mapping[str, Any], key: str, word: str) -> bool:
    if (value := columns.get(key)) is not None and str(value).strip().casefold() != word:
        raise UserError(f"columns.{key} is {str(value)[:40]!r}. Set it to {word}, or leave it out.")
    return value is not None
