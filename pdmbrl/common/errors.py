"""The error that stands for a user's mistake."""


class UserError(ValueError):
    """Bad input or settings. The message names the cause and the remedy, and needs no traceback."""
