"""The rows of a delimited text file, a few megabytes at a time. Cells stay text."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pdmbrl.common.errors import UserError
from pdmbrl.data.limits import MAX_CHARACTERS, check_characters, check_columns
from pdmbrl.data.tables.decoding import CHUNK_CHARACTERS, TextFile
from pdmbrl.data.tables.header import Header
from pdmbrl.data.tables.reading import Reading
from pdmbrl.data.trajectories.dataset import Flags, Integers
from pdmbrl.tasks.spelling import BLANKS

_QUOTED = r'"[^"]*+(?:""[^"]*+)*+"'


@dataclass(frozen=True)
class Delimited:
    file: TextFile
    header: Header
    reading: Reading

    def most_rows(self) -> int:
        return max(0, 1 + sum(text.count("\n") for text in self.file.chunks()) - self.header.line)

    def batches(self, names: Sequence[str]) -> Iterator[tuple[pa.Table, Integers | None]]:
        """The columns `names`, with the line of each row. Blank rows, comments and headers are left out."""
        place = {name: index for index, name in enumerate(self.header.names)}
        line, width, unfinished = self.header.line + 1, 0, ""
        with self.file.open() as file:
            for _ in range(self.header.line):
                file.readline(MAX_CHARACTERS)
            while text := file.read(CHUNK_CHARACTERS) + file.readline(MAX_CHARACTERS + 1):
                last = text.rfind("\n", 0, -1)
                check_characters(f"{self.file.path}: a row from line {line} on", len(text) - last - 2)
                text = unfinished + (text if text.endswith("\n") else text + "\n")
                width = width or self._width(text)
                table, lines, unfinished, line = self._parse(text, line, width or len(self.header.names))
                if len(unfinished) > MAX_CHARACTERS:
                    break
                kept = ~(_equal(table, [""] * table.num_columns) | _equal(table, self.header.names))
                table = table.select([place[name] for name in names]).rename_columns(names)
                yield (table, lines) if kept.all() else (table.filter(kept), lines[kept])
        if unfinished:
            raise UserError(
                f"{self.file.path}: a quote opened on line {line} is never closed, or not within the limit "
                f"of {MAX_CHARACTERS:,} characters. Close or remove it."
            )

    @cached_property
    def _cell(self) -> str:
        """A pattern that finds the end of a cell where Arrow does."""
        return rf"(?:{_QUOTED}?)?[^{self.header.delimiter}\n]*+"

    def _rows(self, text: str) -> Iterator[str]:
        row = rf"{self._cell}(?:[{self.header.delimiter}]{self._cell})*+\n?" if '"' in text else r".*\n?"
        return (match[0] for match in re.finditer(rf"(?=[\s\S]){row}", text))

    def _is_filler(self, row: str) -> bool:
        """Whether a row with the wrong number of cells is blank or a comment."""
        delimiter = self.header.delimiter
        content = row.strip(BLANKS + delimiter)
        return not content or (
            content.startswith(("#", "```")) and (delimiter == " " or delimiter not in content)
        )

    def _width(self, text: str) -> int:
        """How many cells each row must have. The first may add empty ones, as a closing delimiter does."""
        for row in self._rows(text.lstrip("\n")):
            if not self._is_filler(row):
                unquoted = re.sub(rf"(?<![^{self.header.delimiter}]){_QUOTED}?", "", row)
                check_columns(str(self.file.path), cells := unquoted.count(self.header.delimiter) + 1)
                return max(cells, len(self.header.names))
        return 0

    def _parse(self, text: str, line: int, width: int) -> tuple[pa.Table, Integers, str, int]:
        """All columns, each row's line, a last row whose quote is still open, and the line to go on from."""
        misfits: list[pyarrow.csv.InvalidRow] = []

        def skip(row: pyarrow.csv.InvalidRow) -> str:
            if not self._is_filler(row.text) and not misfits:
                misfits.append(row)
            skipped.append(row.number - 1)
            return "skip"

        skipped: list[int] = []
        data = text.encode() + (self.header.delimiter * (width - 1) + "-\n").encode()
        # An open quote takes in the row that was just added, which shows in this count.
        count = int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n"))) - 1
        columns = [str(place) for place in range(width)]
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=columns, use_threads=False, block_size=len(data) + 1),
            pyarrow.csv.ParseOptions(
                delimiter=self.header.delimiter, newlines_in_values=True, invalid_row_handler=skip
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(columns, pa.string()), check_utf8=False),
        )
        lines, unfinished = line + np.arange(count), ""
        if table.num_rows + len(skipped) != len(lines) + 1:
            lines, unfinished = self._row_lines(text, line, width)
        if misfits and misfits[0].number <= len(lines):
            raise self._wrong_count(lines[misfits[0].number - 1], misfits[0].actual_columns, width)
        lines = np.delete(lines, [row for row in skipped if row < len(lines)])
        table, named = table.slice(0, len(lines)), len(self.header.names)
        if not (empty := _equal(table.select(columns[named + self.header.unnamed :]), [""] * width)).all():
            raise self._wrong_count(lines[empty.argmin()], width, named)
        return table.select(columns[:named]), lines, unfinished, line + count - unfinished.count("\n")

    def _row_lines(self, text: str, line: int, width: int) -> tuple[Integers, str]:
        """The line on which each finished row begins, where some lines are empty or inside a cell."""
        *rows, last = self._rows(text + "\n")
        lines = []
        for row in rows:
            if row != "\n":
                lines.append(line)
            if (spanned := row.count("\n")) > 1:
                self._check_long_row(row, line, width)
            line += spanned
        return np.array(lines, dtype=np.int64), last[:-1]

    def _check_long_row(self, row: str, line: int, width: int) -> None:
        """A stray quote makes one cell of all rows up to the next quote, and those may be other people's."""
        check_characters(f"{self.file.path}: the row on line {line}", len(row))
        delimiter = self.header.delimiter
        cell = rf'(?:{_QUOTED} *|[^"{delimiter}\n][^{delimiter}\n]*+|)'
        last = line + row.count("\n") - 1
        span = f"{self.file.path}: a quote opened on line {line} runs on to line {last}"
        if not re.fullmatch(rf"{cell}(?:[{delimiter}]{cell})*\n", row):
            raise UserError(f"{span}, and closes inside a cell. Remove the stray quote.")
        if self.reading.multiline:
            return
        first, *later = (part for part in row.split("\n") if part.strip(BLANKS + delimiter))
        if self.reading.lenient:
            # In prose a space follows each comma, and in most tables none does.
            separator = f"[{delimiter}]" + ("" if self.header.spaced else "(?! )")
            counts = [len(re.findall(separator, part)) for part in (first, *later)]
            like_rows = [min(counts[0], width - 1), *counts[1:]].count(width - 1) if width > 1 else 0
            if like_rows > max(1, len(counts) / 2):
                raise UserError(f"{span}, over what look like other rows. Remove the stray quote.")
        # Whoever wrote the quote also chose the rest of its line, so only the later lines can tell.
        elif any(part.count(delimiter) >= len(self.header.names) - 1 for part in later):
            raise UserError(
                f"{span}, over what could be other rows. Remove the stray quote or, if the file's cells do "
                "span lines, set columns.quotes=multiline."
            )

    def _wrong_count(self, line: int, cells: int, width: int) -> UserError:
        names = self.header.names
        return UserError(
            f"{self.file.path}: the row on line {line} has {cells} cells, but the header has {len(names)}"
            + (f" and the first row {width}. " if width > len(names) else ". ")
            + (f"It stops before {names[cells]!r}: the file may be truncated. " if cells < len(names) else "")
            + f"Complete or remove the row, and quote any cell that contains {self.header.delimiter!r}."
        )


def _equal(table: pa.Table, cells: list[str]) -> Flags:
    """[rows]: whether a row holds just these `cells`."""
    equal = np.ones(table.num_rows, dtype=bool)
    for column, cell in zip(table.columns, cells, strict=False):
        equal &= pc.equal(pc.utf8_trim(column, BLANKS), cell).to_numpy()
        if not equal.any():
            break
    return equal
