"""The keys `limits.COLUMN`, which `train` and `estimate` share."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import Field

from pdmbrl.config.value_types import Finite

MAX_LIMITED_COLUMNS = 8

Limit = float | Literal["logged"]
LimitKeys = Annotated[dict[str, Finite | Literal["logged", "none"]], Field(max_length=MAX_LIMITED_COLUMNS)]


def in_force(keys: Mapping[str, Limit | Literal["none"]] | None) -> dict[str, Limit]:
    return {name: limit for name, limit in (keys or {}).items() if limit != "none"}
