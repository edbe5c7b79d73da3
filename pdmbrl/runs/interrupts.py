"""Ctrl-C as a request to stop at the next checkpoint."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_pending = threading.Event()


def interrupt_pending() -> bool:
    return _pending.is_set()


def raise_if_interrupted() -> None:
    """Call this where stopping loses nothing."""
    if _pending.is_set():
        raise KeyboardInterrupt


@contextmanager
def deferred_interrupts() -> Iterator[None]:
    """Inside, a first SIGINT only sets `interrupt_pending()`, and a second stops at once."""
    if threading.current_thread() is not threading.main_thread():
        yield  # Only the main thread may handle signals.
        return
    previous = signal.signal(signal.SIGINT, _defer)
    try:
        yield
        raise_if_interrupted()
    finally:
        signal.signal(signal.SIGINT, previous)
        _pending.clear()


def _defer(number: int, frame: FrameType | None) -> None:
    raise_if_interrupted()
    _pending.set()
