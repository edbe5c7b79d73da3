"""What a table's file can leave open, and the user's keys settle."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

READING_KEYS = ("sheet", "codes")
"""The keys under `columns` that are settled here. A format that has no use for one ignores it."""


@dataclass(frozen=True)
class Reading:
    encoding: str | None = None
    date_format: str | None = None
    sheet: str | None = None
    codes: str | Sequence[str] = ()
    """The columns that are read as their stored numbers, and not as their value labels."""

    def with_keys(self, columns: Mapping[str, Any]) -> "Reading":
        sheet = columns.get("sheet")
        return replace(self, sheet=None if sheet is None else str(sheet), codes=columns.get("codes") or ())
