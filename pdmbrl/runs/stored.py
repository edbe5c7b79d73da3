"""Checking what was read from a run's files, which may be damaged or a stranger's."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError

from pdmbrl.common.errors import as_user_error
from pdmbrl.common.text import one_line, printable

_LONGEST_CAUSE = 200


class Stored(BaseModel):
    """A JSON object with exactly these fields, of exactly these types, and with finite numbers."""

    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False, frozen=True)


def plain(text: str) -> str:
    """`text`, unless it holds something that a terminal would obey. Then it raises ValueError."""
    if printable(text) != text:
        raise ValueError("it holds control characters")
    return text


Text = Annotated[str, AfterValidator(plain)]


def explained_damage(path: Path) -> AbstractContextManager[None]:
    """Turn a ValueError about the content of `path` into one message."""
    return as_user_error(
        lambda error: f"{path} is damaged ({cause_of(error)}). Restore it from a backup, or get a new copy.",
        ValueError,
    )


def cause_of(error: Exception) -> str:
    """The first thing that is wrong, in one short line."""
    cause = str(error)
    if isinstance(error, ValidationError):
        first = error.errors(include_url=False, include_input=False)[0]
        place, problem = ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")
        cause = f"{place}: {problem}" if place else problem
    return one_line(cause[:_LONGEST_CAUSE])
