"""The header of a delimited file: the first line that names the columns which are needed.

Each line is judged by itself, so no record below the header has a say in the choice.
"""

import csv
import io
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias

from pdmbrl.common.errors import UserError
from pdmbrl.data.limits import MAX_COLUMNS, check_columns
from pdmbrl.tasks.spelling import BLANKS

HeaderTest: TypeAlias = Callable[[Sequence[str]], tuple[bool, int]]
"""For the cells of a line: whether they name all that is needed, and how many of them are known names."""

DELIMITERS = (",", ";", "\t", "|", " ")
SEARCH_LINES = 100


@dataclass(frozen=True)
class Header:
    names: list[str]
    delimiter: str
    line: int
    """The line on which it ends, counting from 1."""
    unnamed: int
    """How many cells without a name follow the last name."""
    spaced: bool
    """Whether a space follows its delimiters."""
    complete: bool
    known: int

    @property
    def shape(self) -> tuple[str, int]:
        return self.delimiter, len(self.names)


def find_header(source: str, opening: str, test: HeaderTest) -> Header:
    """From the `opening` text of a file. Where no line will do, the likeliest, for a message to quote."""
    lines = list(itertools.islice(io.StringIO(opening), SEARCH_LINES))
    above: list[Header] = []
    for start, line in enumerate(lines):
        check_columns(source, max(map(line.count, DELIMITERS[:-1])))
        splits = sorted(_splits(lines, start, test), key=_likelihood, reverse=True)
        # Split at spaces, a title such as "State and action log" names columns too.
        if (
            splits
            and (best := splits[0]).complete
            and (best.delimiter != " " or 2 * best.known > len(best.names))
        ):
            _refuse_rivals(source, best, above)
            return best
        above += splits
    if not above:
        raise UserError(f"{source} is empty, or its first lines hold no header. Export the data again.")
    return max(above, key=lambda header: (True,) if header.complete else _likelihood(header))


def header_among_rows(source: str, rows: Sequence[Sequence[str]], test: HeaderTest) -> Header | None:
    """As `find_header`, for the first rows of a sheet. None if all are blank."""
    above: list[Header] = []
    for line, cells in enumerate(rows, 1):
        if names := _names(cells):
            header = Header(names, "", line, 0, False, *test([*filter(None, names)]))
            if header.complete:
                _refuse_rivals(source, header, above)
                return header
            above.append(header)
    return max(above, key=_likelihood, default=None)


def _names(cells: Sequence[str]) -> list[str]:
    names = [cell.strip(BLANKS) for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


def _splits(lines: list[str], start: int, test: HeaderTest) -> Iterator[Header]:
    """The row that begins on `lines[start]`, under each delimiter."""
    for delimiter in DELIMITERS:
        # numpy.savetxt writes its header as a comment.
        first = lines[start].lstrip("\ufeff").removeprefix("# ")
        reader = csv.reader([first, *lines[start + 1 :]], delimiter=delimiter)
        with suppress(csv.Error):  # A cell too long to be a name.
            cells = next(reader)
            names = _names(cells)
            if 0 < len(names) <= MAX_COLUMNS:
                names[0] = names[0].lstrip("# ")
                form = start + reader.line_num, len(cells) - len(names), f"{delimiter} " in first
                yield Header(names, delimiter, *form, *test([*filter(None, names)]))


def _likelihood(header: Header) -> tuple[int, ...]:
    marked = header.delimiter != " "
    return header.complete, header.complete and marked, header.known, marked, len(header.names)


def _refuse_rivals(source: str, header: Header, above: list[Header]) -> None:
    """A header that is hardly recognised must not pass for a title, with a record below it for the header."""
    shapes = Counter(other.shape for other in above)
    for other in above:
        has_rows = other.complete and shapes[other.shape] > 1
        if has_rows or (other.known and all(other.names) and other.shape == header.shape):
            raise UserError(
                f"{source}: lines {other.line} and {header.line} could each be the header. Remove the one "
                "that is not, or name the first one's columns with columns.ROLE=NAME."
            )
