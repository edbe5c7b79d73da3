"""Tables, JSON Lines and NPZ files behind one interface of named columns."""

import json
import math
import unicodedata
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pdmbrl.common.errors import UserError
from pdmbrl.data.limits import check_bytes, check_characters, check_columns, check_unpacked
from pdmbrl.data.messages import is_message
from pdmbrl.data.preferences.columns import PREFERENCES
from pdmbrl.data.preferences.pairs import Floats, Names
from pdmbrl.data.roles import ColumnMapping, Roles, assign_roles, header_test
from pdmbrl.data.tables.cells import Cells
from pdmbrl.data.tables.decoding import TextFile, explained, text_file
from pdmbrl.data.tables.json_records import embedded_json, holds_json, json_records
from pdmbrl.data.tables.kinds import kind_of
from pdmbrl.data.tables.reading import READING_KEYS, Reading
from pdmbrl.data.tables.table import open_table
from pdmbrl.data.trajectories.fields import Field
from pdmbrl.data.trajectories.npz import archive_field
from pdmbrl.tasks.spelling import BLANKS

_LONGEST_PREFIX = 200


class Source(Protocol):
    """Every column that is read has one entry for each comparison."""

    names: list[str]

    def words(self, name: str, missing: bool = False) -> Names:
        """[pairs] as text. With `missing`, an empty cell is allowed."""

    def vectors(self, name: str) -> NDArray[Any]:
        """[pairs, width] finite numbers."""

    def segments(self, name: str) -> list[Floats]:
        """For each pair, [steps, width] finite numbers."""

    def values(self, name: str) -> list[Any]:
        """[pairs] cells as they are: untrimmed text, lists of messages, or None."""

    def error(self, name: str, index: int, problem: str) -> UserError: ...


@contextmanager
def open_source(
    path: Path, columns: ColumnMapping | None, reading: Reading
) -> Iterator[tuple[Source, Roles]]:
    """A file's columns, and their roles. The format is told from the content, whatever the file is called."""
    reading = reading.with_keys(columns or {})
    columns = {key: value for key, value in (columns or {}).items() if key not in READING_KEYS}

    def roles_of(names: list[str]) -> Roles:
        return assign_roles(str(path), names, columns, "column", PREFERENCES, reading.lenient)

    def with_roles(source: Source) -> tuple[Source, Roles]:
        return source, roles_of(source.names)

    with explained(str(path)):
        if (kind := kind_of(path)) == "npz":
            with open_archive(path) as archive:
                yield with_roles(_Arrays(str(path), archive))
        elif kind == "text" and holds_json(text := text_file(path, reading.encoding)):
            yield with_roles(_Records(text))
        else:
            table = open_table(path, header_test(columns, PREFERENCES), reading)
            roles = roles_of(table.names)
            used = cache(lambda: table.read([name for group in roles.names.values() for name in group]))
            yield _Table(table.names, lambda name: used()), roles


@contextmanager
def open_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    """An NPZ file that unpacks to no more than the limit."""
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            check_unpacked(str(path), size, path.stat().st_size)
            yield archive
    except UserError:
        raise
    except (zipfile.BadZipFile, ValueError, RuntimeError) as error:
        raise OSError(error) from error


class _Table:
    def __init__(self, names: list[str], cells: Callable[[str], Cells]) -> None:
        """`cells` gives all rows of a table that has the named column."""
        self.names, self._cells = names, cells

    def words(self, name: str, missing: bool = False) -> Names:
        words = self._cells(name).text(name)
        return _composed((words if missing else self._cells(name).labels(name)).to_pylist())

    def vectors(self, name: str) -> NDArray[Any]:
        return self._cells(name).vectors(name)

    def segments(self, name: str) -> list[Floats]:
        segments = []
        for index, cell in enumerate(self.values(name)):
            try:
                with np.errstate(over="ignore"):
                    steps = np.array(embedded_json(cell) if isinstance(cell, str) else cell, dtype=np.float32)
            except (ValueError, TypeError, OverflowError):
                steps = np.zeros(0, dtype=np.float32)
            if not steps.ndim or not steps.size or not np.isfinite(steps).all():
                problem = (
                    "is not a list of steps with equally many finite numbers. Write [[0.1, 2], [0.3, 4]]"
                )
                raise self.error(name, index, problem)
            segments.append(steps.reshape(len(steps), -1))
        return segments

    def values(self, name: str) -> list[Any]:
        return self._cells(name).values(name)

    def error(self, name: str, index: int, problem: str) -> UserError:
        return self._cells(name).error(name, index, problem)


class _Records(_Table):
    """JSON has no header: any record's keys are columns, so every record must have those that are read."""

    def __init__(self, file: TextFile) -> None:
        self._source, self._rows, lines = str(file.path), [], []
        for record, line in json_records(file):
            if not isinstance(record, dict):
                raise UserError(
                    f"{file.path}: line {line} holds no JSON object. Write one {{...}} for each comparison."
                )
            self._rows.append(dict(_flattened(record)))
            lines.append(line)
        if not any(self._rows):
            raise UserError(f"{file.path} is empty: it holds no comparisons. Export the data again.")
        self._lines = np.array(lines)
        super().__init__(list(dict.fromkeys(name for row in self._rows for name in row)), self._column)
        check_columns(self._source, len(self.names))

    def values(self, name: str) -> list[Any]:
        values = [
            value if isinstance(value, (list, dict)) else _as_text(value) for value in self._stored(name)
        ]
        longest = max((len(value) for value in values if isinstance(value, str)), default=0)
        check_characters(f"{self._source}: a cell of {name!r}", longest)
        return values

    def error(self, name: str, index: int, problem: str) -> UserError:
        return Cells(self._source, pa.table({}), 0, self._lines, "point").error(name, index, problem)

    def _stored(self, name: str) -> list[Any]:
        for index, row in enumerate(self._rows):
            if name not in row:
                raise self.error(name, index, "is missing. Give every record that key, or none")
        return [row[name] for row in self._rows]

    def _column(self, name: str) -> Cells:
        """Lists of numbers as they are. All else becomes text, so that no cell's type decides another's."""
        values = self._stored(name)
        try:
            column = pa.array(values, pa.list_(pa.float64())) if isinstance(values[0], list) else None
        except (pa.ArrowException, OverflowError):
            column = None
        column = pa.array(map(_as_text, values), pa.string()) if column is None else column
        return Cells(self._source, pa.table({name: column}), 0, self._lines, "point")


class _Arrays:
    def __init__(self, source: str, archive: zipfile.ZipFile) -> None:
        members = [name for name in archive.namelist() if name.endswith(".npy")]
        check_columns(source, len(members))
        self._fields = {field.name: field for field in (archive_field(source, archive, m) for m in members)}
        self._first: Field | None = None
        self._archive, self.names = archive, list(self._fields)

    def words(self, name: str, missing: bool = False) -> Names:
        field = self._field(name)
        field.require_shape(field.rows, 1, "")
        labels = field.labels()
        # NumPy's own strings would all be as wide as the longest.
        words = labels if labels.dtype.hasobject else labels.astype(str)
        return _composed(word.strip(BLANKS) for word in words.tolist())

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
        count = math.prod(field.shape)
        size = 4 * max(4, field.dtype.itemsize) * count
        check_bytes(field.source, size, f"the field {name!r}, with its working copies,")
        if (
            not field.dtype.hasobject
            and count * field.dtype.itemsize > self._archive.getinfo(f"{name}.npy").file_size
        ):
            raise field.error("is truncated. Copy or export the file again")
        return field


def _composed(words: Iterable[str]) -> Names:
    """Systems store accents in two ways, and a name must be the same name in both."""
    return np.array([unicodedata.normalize("NFC", word) for word in words], dtype=object)


def _flattened(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested keys as `outer.inner`. A chat message stays whole."""
    for key, value in record.items():
        name = f"{prefix}{key}"
        if isinstance(value, dict) and not is_message(value) and len(name) < _LONGEST_PREFIX:
            yield from _flattened(value, f"{name}.")
        else:
            yield name, value


def _as_text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value)
