"""Where pdmbrl keeps what belongs to the user and to no one run."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import platformdirs

_borrowed: ContextVar[Path | None] = ContextVar("borrowed_home", default=None)


@contextmanager
def borrowed_home(path: Path) -> Iterator[None]:
    """For runs on made-up data. Inside, and in this thread alone, `home` is `path`."""
    token = _borrowed.set(path)
    try:
        yield
    finally:
        _borrowed.reset(token)


def home() -> Path:
    """$PDMBRL_HOME, or else pdmbrl's folder among the user's application data. It holds the ledgers."""
    if chosen := _borrowed.get() or os.environ.get("PDMBRL_HOME"):
        return Path(chosen).expanduser()
    # A ledger must never move. platformdirs ignores this variable on Windows, and where it is relative.
    if data := os.environ.get("XDG_DATA_HOME"):
        return Path(data, "pdmbrl")
    # It also follows a redirected AppData, while ledgers may stand in the usual one.
    if sys.platform == "win32" and (usual := Path.home() / "AppData/Local/pdmbrl").is_dir():
        return usual
    return platformdirs.user_data_path("pdmbrl", appauthor=False)


def cache() -> Path:
    """pdmbrl's folder for what can be made again."""
    return platformdirs.user_cache_path("pdmbrl", appauthor=False)
