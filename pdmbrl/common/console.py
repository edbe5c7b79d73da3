"""Progress bars, notes and warnings, all on stderr."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from pdmbrl.common.text import printable

T = TypeVar("T")

console = Console(stderr=True, highlight=False)


def note(message: str) -> None:
    console.print(printable(message), markup=False, soft_wrap=True)


def warn(message: str) -> None:
    console.print(f"Warning: {printable(message)}", style="yellow", markup=False, soft_wrap=True)


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Yield `items` under a progress bar."""
    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, refresh_per_second=2, redirect_stdout=False) as bar:
        yield from bar.track(items, total=total, description=description, update_period=0.5)
