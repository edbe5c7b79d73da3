"""The error that stands for a user's mistake."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from pdmbrl.common.text import printable


class UserError(ValueError):
    """Bad input or settings. The message names the cause and the remedy, and needs no traceback."""

    def __str__(self) -> str:
        return printable(super().__str__())  # It may quote a stranger's file.


def begun_by_another_version(run: object = "This run") -> UserError:
    return UserError(
        f"{run} has checkpoints of another version of pdmbrl, which do not fit its plan. Upgrade pdmbrl and "
        "resume, or start a new run with another `out`."
    )


@contextmanager
def as_user_error(message: Callable[[Exception], str], caught: type[Exception] = Exception) -> Iterator[None]:
    """Explain a `caught` error by `message`, with it attached as the cause. A `UserError` passes as it is."""
    try:
        yield
    except UserError:
        raise
    except caught as error:
        raise UserError(message(error)) from error


def blamed_on(culprit: str, remedy: str = "Correct it, and try again.") -> AbstractContextManager[None]:
    """Around a call into the user's own code."""
    return as_user_error(
        lambda error: f"{culprit} raised {type(error).__name__}: {str(error).rstrip('.')}. {remedy}"
    )
