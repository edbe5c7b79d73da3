"""Tables as people save them: CSV, TSV and Parquet behind one interface.

table = open_table(path, known=lambda name: name in {"user", "label"})
cells = table.read(["user", "label"])  # or `for cells in table.batches(names)`, to bound memory
cells.labels("user"), cells.flags("label"), cells.numbers("label")
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pdmbrl.common.errors import UserError
from pdmbrl.data.limits import check_bytes
from pdmbrl.data.tables.cells import Cells, decimal_mark
from pdmbrl.data.tables.delimited import text_batches, text_layout
from pdmbrl.data.tables.reading import Reading
from pdmbrl.data.trajectories.dataset import BLOCK_VALUES, Integers

PARQUET_MAGIC = b"PAR1"


Pieces: TypeAlias = Iterator[tuple[pa.Table, Integers | None]]


@dataclass(frozen=True)
class Table:
    """A table whose header has been read. `most_rows` is at least its number of rows."""

    source: str
    names: list[str]
    most_rows: int
    pieces: Callable[[list[str]], Pieces]
    """Gives some columns, batch by batch, with each row's line where the table is text."""
    reading: Reading
    delimiter: str = ","

    def batches(self, names: Sequence[str]) -> Iterator[Cells]:
        """The columns `names`, some thousands of rows at a time. Blank rows are left out."""
        names = list(dict.fromkeys(names))
        for name in names:
            if self.names.count(name) != 1:
                count = self.names.count(name) or "no"
                raise UserError(f"{self.source} has {count} columns named {name!r}. It needs exactly one.")
        first_row, mark = 0, None
        with _reading(self.source):
            for piece, lines in self.pieces(names):
                if piece.num_rows:
                    mark = mark or decimal_mark(piece, self.delimiter)
                    yield Cells(self.source, piece, first_row, lines, mark)
                    first_row += piece.num_rows
        if first_row == 0:
            raise UserError(f"{self.source} is empty: it has a header but no rows. Export the data again.")

    def read(self, names: Sequence[str] | None = None) -> Cells:
        """The columns `names` (all by default) in one piece."""
        names = self.names if names is None else names
        check_bytes(self.source, 16 * self.most_rows * len(names), f"its {self.most_rows:,} rows")
        pieces = list(self.batches(names))
        lines = [piece.lines for piece in pieces if piece.lines is not None]
        whole = pa.concat_tables(piece.table for piece in pieces)
        return Cells(self.source, whole, 0, np.concatenate(lines) if lines else None, pieces[0].mark)


def open_table(
    path: Path, known: Callable[[str], bool] = lambda name: False, reading: Reading = Reading()
) -> Table:
    """Find a table's format and header. `known` recognises column names, to tell the header from a title."""
    with _reading(str(path)):
        with path.open("rb") as file:
            is_parquet = file.read(len(PARQUET_MAGIC)) == PARQUET_MAGIC
        if is_parquet:
            with pq.ParquetFile(path) as parquet:
                names, rows = _own_names(parquet.schema_arrow), parquet.metadata.num_rows
            return Table(str(path), names, rows, partial(_parquet_batches, path), reading)
        layout = text_layout(path, known)
    names = [name for name in layout.header if name]
    return Table(
        str(path), names, layout.lines, partial(text_batches, path, layout), reading, layout.delimiter
    )


def table_from_arrow(arrow_table: pa.Table, source_name: str, reading: Reading = Reading()) -> Table:
    """A table in memory, read as the same table in a Parquet file is. `source_name` names it in messages."""

    def pieces(names: list[str]) -> Pieces:
        chosen, rows = arrow_table.select(names), _batch_rows(names)
        return ((chosen.slice(first, rows), None) for first in range(0, chosen.num_rows, rows))

    return Table(source_name, _own_names(arrow_table.schema), arrow_table.num_rows, pieces, reading)


def _own_names(schema: pa.Schema) -> list[str]:
    """Without the index that pandas adds."""
    return [name for name in schema.names if not name.startswith("__index_level")]


def _batch_rows(names: list[str]) -> int:
    return max(256, BLOCK_VALUES // max(64, len(names)))


def _parquet_batches(path: Path, names: list[str]) -> Iterator[tuple[pa.Table, None]]:
    with pq.ParquetFile(path, buffer_size=BLOCK_VALUES, pre_buffer=False) as parquet:
        for batch in parquet.iter_batches(_batch_rows(names), columns=names, use_threads=False):
            yield pa.Table.from_batches([batch]), None


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise UserError(
            f"Cannot open {path}: {error.strerror}. Check the path and its permissions."
        ) from error
    except (pa.ArrowException, OSError, EOFError, UnicodeError) as error:
        raise UserError(f"{path} is truncated or damaged ({error}). Copy or export it again.") from error
