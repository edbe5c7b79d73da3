"""The sheet of an Excel or OpenDocument workbook that holds the table. Its cells become text."""

import itertools
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from pdmbrl.common.errors import UserError
from pdmbrl.data.limits import check_bytes, check_unpacked
from pdmbrl.data.roles import listed
from pdmbrl.data.tables.header import SEARCH_LINES, Header, HeaderTest, header_among_rows
from pdmbrl.data.tables.reading import Reading
from pdmbrl.data.tables.typed_cells import cell_text, reader_library, text_column
from pdmbrl.data.trajectories.dataset import BLOCK_VALUES, Integers
from pdmbrl.tasks.spelling import BLANKS

_CELL_BYTES = 32


@dataclass(frozen=True)
class Sheet:
    cells: Any
    header: Header
    reading: Reading

    def most_rows(self) -> int:
        return int(self.cells.end[0] + 1 - self.header.line)

    def batches(self, names: Sequence[str]) -> Iterator[tuple[pa.Table, Integers | None]]:
        """The columns `names`, with each row's number. Blank rows, comments and headers are left out."""
        places = {name: place for place, name in enumerate(self.header.names)}
        numbered = enumerate(self.cells.iter_rows(preserve_errors=True), 1)
        kept = (pair for pair in itertools.islice(numbered, self.header.line, None) if self._is_row(pair[1]))
        while batch := list(itertools.islice(kept, max(1, BLOCK_VALUES // (8 * self.cells.width)))):
            lines, rows = zip(*batch, strict=True)
            columns = ([row[places[name]] for row in rows] for name in names)
            texts = [text_column(column, self.reading.date_format) for column in columns]
            yield pa.table(texts, list(names)), np.array(lines)

    def _is_row(self, row: list[Any]) -> bool:
        own = [
            cell.strip(BLANKS) if isinstance(cell, str) else cell for cell in row[: len(self.header.names)]
        ]
        filled = len(own) - own.count("")
        is_comment = filled == 1 < len(own) and isinstance(own[0], str) and own[0].startswith("#")
        return filled > 0 and not is_comment and own != self.header.names


def open_sheet(path: Path, test: HeaderTest, reading: Reading) -> Sheet:
    """The sheet that `columns.sheet` names, or else the only one whose header names the needed columns."""
    source = str(path)
    with _workbook(path) as book:
        names, sheets, size = _named(source, book.sheet_names, reading.sheet), [], 0
        for name in names:
            cells = book.get_sheet_by_name(name, load_merged_cells=False)
            check_bytes(source, size := size + _CELL_BYTES * cells.height * cells.width, "its cells")
            if header := header_among_rows(f"{source}, sheet {name!r}", _opening(cells), test):
                sheets.append(Sheet(cells, header, reading))
    if not sheets:
        raise UserError(f"{source} is empty, or no sheet's first rows hold a header. Export the data again.")
    best = max(sheets, key=lambda sheet: (sheet.header.complete, sheet.header.known))
    rivals = [s.cells.name for s in sheets if s is best or s.header.complete or _may_continue(s, best)]
    if len(rivals) > 1:
        raise UserError(
            f"{source}: the sheets {listed(rivals)} could each hold the table. Choose with "
            "columns.sheet=NAME, or keep all rows on one sheet and remove the others."
        )
    return best


@contextmanager
def _workbook(path: Path) -> Iterator[Any]:
    calamine = reader_library("python_calamine", str(path), "a workbook")
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        check_unpacked(str(path), size, path.stat().st_size)
        check_bytes(str(path), size, "its sheets")
    try:
        # Given a path, the library would go by the suffix.
        with path.open("rb") as file, calamine.CalamineWorkbook.from_filelike(file) as book:
            yield book
    except calamine.CalamineError as error:
        raise UserError(
            f"{path} is an Office file that cannot be read as a workbook ({error}). Remove any password, "
            "and any cells far outside the table, or save the table as CSV."
        ) from error


def _named(source: str, names: list[str], wanted: str | None) -> list[str]:
    found = [name for name in names if wanted is None or name.strip().casefold() == wanted.strip().casefold()]
    if wanted is not None and not found:
        raise UserError(f"{source} has no sheet {wanted!r}. Set columns.sheet among {listed(names)}.")
    return found


def _opening(cells: Any) -> list[list[str]]:
    return [[*map(cell_text, row)] for row in itertools.islice(cells.iter_rows(), SEARCH_LINES)]


def _may_continue(sheet: Sheet, table: Sheet) -> bool:
    """Whether a sheet looks like further rows of the table, without its header."""
    first = next(row for row in sheet.cells.iter_rows() if any(cell != "" for cell in row))
    return sheet.cells.width == table.cells.width > 1 and not all(isinstance(cell, str) for cell in first)
