"""CSV, Parquet, JSON Lines and NPZ files behind one interface of named columns."""

import codecs
import gzip
import io
import json
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pdmbrl.common.errors import UserError
from pdmbrl.data.limits import check_bytes
from pdmbrl.data.preferences.columns import is_known
from pdmbrl.data.preferences.pairs import Floats
from pdmbrl.data.tables.cells import Cells
from pdmbrl.data.tables.delimited import refuse_mixed_encodings
from pdmbrl.data.tables.table import open_table
from pdmbrl.data.trajectories.fields import Field
from pdmbrl.data.trajectories.npz import archive_field


class Source(Protocol):
    """Every column that is read has one entry for each comparison."""

    @property
    def names(self) -> list[str]: ...

    def words(self, name: str, missing: bool = False) -> NDArray[np.str_]:
        """[pairs] as text. With `missing`, an empty cell is allowed."""

    def vectors(self, name: str) -> NDArray[Any]:
        """[pairs, width] finite numbers."""

    def segments(self, name: str) -> list[Floats]:
        """For each pair, [steps, width] finite numbers."""

    def values(self, name: str) -> list[Any]:
        """[pairs] cells as they are: untrimmed text, lists of messages, or None."""

    def error(self, name: str, index: int, problem: str) -> UserError: ...


@contextmanager
def open_source(path: Path) -> Iterator[Source]:
    """The format is told from the content, whatever the file is called."""
    try:
        with path.open("rb") as file:
            start = file.read(4)
        if start[:2] == b"PK":
            with zipfile.ZipFile(path) as archive:
                members = (name for name in archive.namelist() if name.endswith(".npy"))
                yield _Arrays(
                    {f.name: f for f in (archive_field(str(path), archive, name) for name in members)}
                )
        elif start != b"PAR1" and (text := _json_text(path, start[:2] == b"\x1f\x8b")) is not None:
            yield _Table(_json_cells(path, text))
        else:
            yield _Table(open_table(path, is_known).read())
    except UserError:
        raise
    except (FileNotFoundError, PermissionError) as error:
        raise UserError(
            f"Cannot open {path}: {error.strerror}. Check the path and its permissions."
        ) from error
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"{path} is truncated or damaged ({error}). Copy or export it again.") from error


@dataclass(frozen=True)
class _Table:
    cells: Cells

    @property
    def names(self) -> list[str]:
        return list(self.cells.table.column_names)

    def words(self, name: str, missing: bool = False) -> NDArray[np.str_]:
        return _composed((self.cells.text if missing else self.cells.labels)(name).to_pylist())

    def vectors(self, name: str) -> NDArray[Any]:
        return self.cells.vectors(name)

    def segments(self, name: str) -> list[Floats]:
        segments = []
        for index, cell in enumerate(self.cells.table[name].to_pylist()):
            try:
                with np.errstate(over="ignore"):
                    steps = np.array(json.loads(cell) if isinstance(cell, str) else cell, dtype=np.float32)
            except (ValueError, TypeError):
                steps = np.zeros(0, dtype=np.float32)
            if not steps.ndim or not steps.size or not np.isfinite(steps).all():
                problem = (
                    "is not a list of steps with equally many finite numbers. Write [[0.1, 2], [0.3, 4]]"
                )
                raise self.error(name, index, problem)
            segments.append(steps.reshape(len(steps), -1))
        return segments

    def values(self, name: str) -> list[Any]:
        return list(self.cells.table[name].to_pylist())

    def error(self, name: str, index: int, problem: str) -> UserError:
        return self.cells.error(name, index, problem)


class _Arrays:
    def __init__(self, fields: dict[str, Field]) -> None:
        self._fields = fields
        self._first: Field | None = None
        self.names = list(fields)

    def words(self, name: str, missing: bool = False) -> NDArray[np.str_]:
        field = self._field(name)
        field.require_shape(field.rows, 1, "")
        labels = field.labels()
        if labels.dtype.kind == "S":  # Escapes keep names with bad bytes distinct.
            labels = np.char.decode(labels, errors="backslashreplace")
        return _composed(labels.astype(str).tolist())

    def vectors(self, name: str) -> NDArray[Any]:
        if len((field := self._field(name)).shape) > 2:
            raise field.error(
                f"has shape {field.shape}. Store [pairs, features], or name segments segment_a and segment_b"
            )
        return field.floats()

    def segments(self, name: str) -> list[Floats]:
        if len((field := self._field(name)).shape) < 2 or not field.width:
            raise field.error(f"has shape {field.shape}. Store [pairs, steps, values]")
        return list(field.floats().reshape(*field.shape[:2], -1))

    def values(self, name: str) -> list[Any]:
        return list(self.words(name).tolist())

    def error(self, name: str, index: int, problem: str) -> UserError:
        return self._fields[name].error(problem, int(index))

    def _field(self, name: str) -> Field:
        field = self._fields[name]
        self._first = self._first or field
        if not field.shape or not field.rows:
            raise field.error("holds no rows. Store one for each comparison")
        if field.rows != self._first.rows:
            raise field.error(
                f"has {field.rows} rows, but {self._first.name!r} has {self._first.rows}. "
                "Store one for each comparison"
            )
        check_bytes(
            field.source, 16 * field.rows * field.width, f"the field {name!r}, with its working copies,"
        )
        return field


def _composed(words: list[str]) -> NDArray[np.str_]:
    """Systems store accents in two ways, and a name must be the same name in both."""
    return np.array([unicodedata.normalize("NFC", word) for word in words], dtype=str)


def _json_text(path: Path, compressed: bool) -> str | None:
    """The file's text, if it begins as JSON records do."""
    with gzip.open(path) if compressed else path.open("rb") as file:
        start = file.read(4096)
        encoding = json.detect_encoding(start)
        opening = "".join(codecs.getincrementaldecoder(encoding)("ignore").decode(start).split())
        if not opening.startswith(("{", "[{")) and path.suffix.lower() not in (".jsonl", ".json", ".ndjson"):
            return None
        pieces = [start]
        while piece := file.read(1 << 24):
            pieces.append(piece)
            check_bytes(str(path), 4 * sum(map(len, pieces)), "its records")
    data = b"".join(pieces)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError:
        if encoding != "utf-8":
            raise
    refuse_mixed_encodings(path, io.StringIO(data.decode(encoding, "surrogateescape"), newline=None))
    return data.decode("cp1252", "backslashreplace")


def _json_cells(path: Path, text: str) -> Cells:
    rows, lines = [], []
    for record, line in _json_records(path, text.replace("\r\n", "\n").replace("\r", "\n")):
        if not isinstance(record, dict):
            raise UserError(
                f"{path}: line {line} holds no JSON object. Write one {{...}} for each comparison."
            )
        rows.append(dict(_flattened(record)))
        lines.append(line)
    if not any(rows):
        raise UserError(f"{path} is empty: it holds no comparisons. Export the data again.")
    names = dict.fromkeys(name for row in rows for name in row)
    table = pa.table({name: _column([row.get(name) for row in rows]) for name in names})
    return Cells(str(path), table, 0, np.array(lines), "point")


def _json_records(path: Path, text: str) -> Iterator[tuple[Any, int]]:
    """Each value with its line. They may come one a line, spread over lines, or as one array."""
    decoder, place, line = json.JSONDecoder(), 0, 1
    while place < len(text):
        end = place + 1
        if text[place] not in " \t\n\ufeff\x1a":
            try:
                value, end = decoder.raw_decode(text, place)
            except json.JSONDecodeError as error:
                raise UserError(
                    f"{path}: the record on line {line} is not JSON ({error.msg}, line {error.lineno}). "
                    "Repair or remove it; the file may be truncated."
                ) from error
            yield from ((record, line) for record in (value if isinstance(value, list) else [value]))
        place, line = end, line + text.count("\n", place, end)


def _flattened(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _column(values: list[Any]) -> pa.Array:
    """Lists of numbers as they are. All else becomes text, so that a bad cell is named when it is read."""
    if isinstance(values[0], list):
        try:
            return pa.array(values)
        except (pa.ArrowException, OverflowError):
            pass
    return pa.array([v if v is None or isinstance(v, str) else json.dumps(v) for v in values], pa.string())
