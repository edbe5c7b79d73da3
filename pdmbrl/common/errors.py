"""The error that stands for a user's mistake."""

from pdmbrl.common.text import printable


class UserError(ValueError):
    """Bad input or settings. The message names the cause and the remedy, and needs no traceback."""

    def __str__(self) -> str:
        return printable(super().__str__())  # It may quote a stranger's file.
