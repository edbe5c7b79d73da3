"""What a table's file can leave open, and the user's keys settle."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Reading:
    encoding: str | None = None
    date_format: str | None = None
