"""The error that stands for a user's mistake."""

from collections.abc import Iterator
from contextlib import contextmanager

from pdmbrl.common.text import printable


class UserError(ValueError):
    """Bad input or settings. The message names the cause and the remedy, and needs no traceback."""

    def __str__(self) -> str:
        return printable(super().__str__())  # It may quote a stranger's file.


@contextmanager
def blamed_on(culprit: str, remedy: str = "Correct it, and try again.") -> Iterator[None]:
    """Around a call into the user's own code. What that raises stays attached as the cause."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"{culprit} raised {type(error).__name__}: {str(error).rstrip('.')}. {remedy}"
        ) from error
