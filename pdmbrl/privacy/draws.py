"""Tells the run in progress that a noised count has been drawn, wherever its budget is divided."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from pdmbrl.privacy.guarantee import Guarantee

_watchers: ContextVar[tuple[list[Guarantee], ...]] = ContextVar("watchers", default=())


@contextmanager
def watched_draws() -> Iterator[list[Guarantee]]:
    """A list that gains whatever is reported inside."""
    drawn: list[Guarantee] = []
    token = _watchers.set((*_watchers.get(), drawn))
    try:
        yield drawn
    finally:
        _watchers.reset(token)


def report_draw(spent: Guarantee) -> None:
    for drawn in _watchers.get():
        drawn.append(spent)
