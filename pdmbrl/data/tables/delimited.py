"""The structure of a delimited text file: encoding, delimiter, header and rows. Cells stay text."""

import codecs
import csv
import gzip
import io
import itertools
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pdmbrl.common.errors import UserError
from pdmbrl.data.limits import check_bytes
from pdmbrl.data.trajectories.dataset import Integers

DELIMITERS = (",", ";", "\t", "|", " ")
CHUNK_CHARACTERS = 1 << 22
HEADER_SEARCH_LINES = 100
BLANKS = " \t\r\n\u00a0\u202f\u2009\u200b\ufeff\x1a"

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_INVALID_BYTE = re.compile(r"[\udc80-\udcff]")
_MULTI_BYTE = re.compile(r"[^\x00-\x7f\udc80-\udcff]")


@dataclass(frozen=True)
class TextLayout:
    encoding: str
    delimiter: str
    header: list[str]
    header_line: int
    """The line on which the header ends, counting from 1."""
    lines: int
    """The number of lines below the header, or one more."""


def text_layout(path: Path, known: Callable[[str], bool]) -> TextLayout:
    encoding = _encoding(path)
    try:
        lines = _count_lines(path, encoding)
    except UnicodeDecodeError:
        if encoding != "utf-8":
            raise
        with io.TextIOWrapper(_open_bytes(path), "utf-8", "surrogateescape") as file:
            refuse_mixed_encodings(path, file)
        encoding = "cp1252"  # what Excel writes in Western Europe and the Americas
        lines = _count_lines(path, encoding)
    with _open(path, encoding) as file:
        sample = list(itertools.islice(io.StringIO(file.read(CHUNK_CHARACTERS)), HEADER_SEARCH_LINES))
    if not any(line.strip(BLANKS) for line in sample):
        raise UserError(f"{path} is empty. Export the data again.")
    candidates = [(*_header(sample, delimiter, known), delimiter) for delimiter in DELIMITERS]
    _, header, header_line, delimiter = max(candidates, key=lambda candidate: candidate[0])
    return TextLayout(encoding, delimiter, header, header_line, max(0, lines - header_line))


def refuse_mixed_encodings(path: Path, lines: Iterable[str]) -> None:
    """Else one record's stray byte would change how all others read. `lines` has surrogates for bad bytes."""
    invalid = valid = 0
    for number, line in enumerate(lines, 1):
        if line.isascii():
            continue
        invalid = invalid or (number if _INVALID_BYTE.search(line) else 0)
        valid = valid or (number if _MULTI_BYTE.search(line) else 0)
        if invalid and valid:
            raise UserError(
                f"{path} mixes encodings: line {invalid} holds a byte that is not UTF-8, and line {valid} "
                f"holds UTF-8 text. Repair line {invalid}, or save the whole file as UTF-8."
            )


def text_batches(
    path: Path, layout: TextLayout, names: Sequence[str]
) -> Iterator[tuple[pa.Table, Integers | None]]:
    """The columns `names` as text, with the line of each row. Blank rows and comments are left out."""
    places = [layout.header.index(name) for name in names]
    with _open(path, layout.encoding) as file:
        for _ in range(layout.header_line):
            file.readline()
        line = layout.header_line + 1
        while text := _next_chunk(file):
            table, lines, line = _parse(path, text, layout, line)
            kept = ~(_rows_equal_to(table, [""] * len(layout.header)) | _rows_equal_to(table, layout.header))
            table = table.select(places).rename_columns(names)
            yield (table, lines) if kept.all() else (table.filter(kept), lines[kept])


def _open(path: Path, encoding: str) -> TextIO:
    # Five byte values mean nothing in cp1252; escapes keep names that contain them distinct.
    errors = "backslashreplace" if encoding == "cp1252" else "strict"
    return io.TextIOWrapper(_open_bytes(path), encoding=encoding, errors=errors)


def _open_bytes(path: Path) -> gzip.GzipFile | io.BufferedReader:
    with path.open("rb") as file:
        compressed = file.read(2) == b"\x1f\x8b"
    return gzip.GzipFile(path) if compressed else path.open("rb")


def _encoding(path: Path) -> str:
    with _open_bytes(path) as file:
        start = file.read(4096)
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 4 > 10 * min(even, odd):
        return "utf-16-le" if odd > even else "utf-16-be"
    if sum(byte < 9 or 13 < byte < 26 for byte in start) > 1 + len(start) / 100:  # control characters
        raise UserError(f"{path} is in no known format: it is binary, or damaged. Save it as CSV or Parquet.")
    return "utf-8"


def _count_lines(path: Path, encoding: str) -> int:
    lines, characters = 1, 0
    with _open(path, encoding) as file:
        try:
            while text := file.read(CHUNK_CHARACTERS):
                lines, characters = lines + text.count("\n"), characters + len(text)
                check_bytes(str(path), characters // 8, "the values read so far")
        except zlib.error as error:
            raise OSError(error) from error
    return lines


def _header(
    sample: list[str], delimiter: str, known: Callable[[str], bool]
) -> tuple[tuple[int, ...], list[str], int]:
    """(how well `delimiter` fits, the header under it, the header's line)."""
    reader, rows = csv.reader(sample, delimiter=delimiter), []
    try:
        for cells in reader:
            if any(names := [cell.strip(BLANKS) for cell in cells]):
                rows.append(([names[0].lstrip("# "), *names[1:]], reader.line_num))
    except csv.Error:
        pass  # a cell too long for this reader: the rows before it are enough
    if not rows:
        return (0,), [], 0
    width, count = Counter(len(names) for names, _ in reversed(rows)).most_common(1)[0]
    scores = [sum(map(known, filter(None, names))) for names, _ in rows]
    if max(scores) > 1:
        header, line = rows[scores.index(max(scores))]
    else:  # a title has fewer cells than the rows below it
        filled = [sum(map(bool, names)) for names, _ in rows]
        header, line = next(row for row, n in zip(rows, filled, strict=True) if 2 * n > max(filled))
    if delimiter == " " and sample[line - 1].startswith("# "):  # numpy.savetxt's header
        header = header[1:]
    # A delimiter at the end of each line adds a column without a name.
    while len(header) > width and not header[-1]:
        header = header[:-1]
    if all(not any(names[len(header) :]) for names, row_line in rows if row_line > line):
        header = header + [""] * (width - len(header))
    fits = len(header) == width > 1
    return (max(scores) if max(scores) > 1 else 0, fits and delimiter != " ", fits * count), header, line


def _next_chunk(file: TextIO) -> str:
    """Whole rows: a chunk does not end inside a quoted cell."""
    parts, quotes = [], 0
    while part := file.read(CHUNK_CHARACTERS) + file.readline():
        parts.append(part)
        quotes += part.count('"')
        while quotes % 2 and len(parts) % 1000 and (line := file.readline()):
            parts.append(line)
            quotes += line.count('"')
        if quotes % 2 == 0:
            break
    return "".join(parts)


def _parse(path: Path, text: str, layout: TextLayout, first_line: int) -> tuple[pa.Table, Integers, int]:
    """(all columns, each row's line, the next chunk's first line). A quoted line break starts no line."""
    skipped: list[pyarrow.csv.InvalidRow] = []

    def skip(row: pyarrow.csv.InvalidRow) -> str:
        skipped.append(row)
        return "skip"

    columns = [str(place) for place in range(len(layout.header))]
    data = (text if text.endswith("\n") else text + "\n").encode()
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(column_names=columns, use_threads=False, block_size=len(data) + 1),
        pyarrow.csv.ParseOptions(
            delimiter=layout.delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=skip,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(columns, pa.string()), check_utf8=False),
    )
    for row in skipped:
        if (content := row.text.strip(BLANKS + layout.delimiter)) and not _is_comment(content, layout):
            missing = layout.header[row.actual_columns : row.actual_columns + 1]
            raise UserError(
                f"{path}: the row on line {first_line + row.number - 1} has {row.actual_columns} cells, "
                f"but the header has {row.expected_columns}. "
                + (f"It stops before {missing[0]!r}: the file may be truncated. " if missing else "")
                + f"Complete or remove the row, and quote any cell that contains {layout.delimiter!r}."
            )
    total = table.num_rows + len(skipped)
    lines = first_line + np.delete(np.arange(total), [row.number - 1 for row in skipped])
    if table.num_rows and text.count('"') % 2 and table[-1][-1].as_py().endswith("\n"):
        raise UserError(f"{path}: a quote opened on line {lines[-1]} is never closed. Close or remove it.")
    return table, lines, first_line + total


def _is_comment(text: str, layout: TextLayout) -> bool:
    return text.startswith(("#", "```")) and (layout.delimiter == " " or layout.delimiter not in text)


def _rows_equal_to(table: pa.Table, cells: list[str]) -> np.typing.NDArray[np.bool_]:
    equal = np.ones(table.num_rows, dtype=bool)
    for column, cell in zip(table.columns, cells, strict=True):
        equal &= pc.equal(pc.utf8_trim(column, BLANKS), cell).to_numpy()
        if not equal.any():
            break
    return equal
