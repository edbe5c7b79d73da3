"""Tables as people save them: CSV, TSV and Parquet behind one interface.

table = open_table(path, known=lambda name: name in {"user", "label"})
cells = table.read(["user", "label"])  # or `for cells in table.batches(names)`, to bound memory
cells.labels("user"), cells.flags("label"), cells.numbers("label")
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pdmbrl.common.errors import UserError
from pdmbrl.data.limits import check_bytes
from pdmbrl.data.tables.cells import Cells, decimal_mark
from pdmbrl.data.tables.delimited import TextLayout, text_batches, text_layout
from pdmbrl.data.tables.reading import Reading
from pdmbrl.data.trajectories.dataset import BLOCK_VALUES

PARQUET_MAGIC = b"PAR1"


@dataclass(frozen=True)
class Table:
    """A table whose header has been read. `most_rows` is at least its number of rows."""

    path: Path
    names: list[str]
    most_rows: int
    layout: TextLayout | None
    """None for Parquet."""

    def batches(self, names: Sequence[str]) -> Iterator[Cells]:
        """The columns `names`, some thousands of rows at a time. Blank rows are left out."""
        names = list(dict.fromkeys(names))
        for name in names:
            if self.names.count(name) != 1:
                count = self.names.count(name) or "no"
                raise UserError(f"{self.path} has {count} columns named {name!r}. It needs exactly one.")
        first_row, mark = 0, None
        with _reading(self.path):
            pieces = (
                text_batches(self.path, self.layout, names)
                if self.layout
                else _parquet_batches(self.path, names)
            )
            for piece, lines in pieces:
                if piece.num_rows:
                    mark = mark or decimal_mark(piece, self.layout.delimiter if self.layout else ",")
                    yield Cells(str(self.path), piece, first_row, lines, mark)
                    first_row += piece.num_rows
        if first_row == 0:
            raise UserError(f"{self.path} is empty: it has a header but no rows. Export the data again.")

    def read(self, names: Sequence[str] | None = None) -> Cells:
        """The columns `names` (all by default) in one piece."""
        names = self.names if names is None else names
        check_bytes(str(self.path), 16 * self.most_rows * len(names), f"its {self.most_rows:,} rows")
        pieces = list(self.batches(names))
        lines = [piece.lines for piece in pieces if piece.lines is not None]
        whole = pa.concat_tables(piece.table for piece in pieces)
        return Cells(str(self.path), whole, 0, np.concatenate(lines) if lines else None, pieces[0].mark)


def open_table(
    path: Path, known: Callable[[str], bool] = lambda name: False, reading: Reading = Reading()
) -> Table:
    """Find a table's format and header. `known` recognises column names, to tell the header from a title."""
    with _reading(path):
        with path.open("rb") as file:
            is_parquet = file.read(len(PARQUET_MAGIC)) == PARQUET_MAGIC
        if is_parquet:
            with pq.ParquetFile(path) as parquet:
                names = [name for name in parquet.schema_arrow.names if not name.startswith("__index_level")]
                return Table(path, names, parquet.metadata.num_rows, None)
        layout = text_layout(path, known)
    return Table(path, [name for name in layout.header if name], layout.lines, layout)


def _parquet_batches(path: Path, names: list[str]) -> Iterator[tuple[pa.Table, None]]:
    with pq.ParquetFile(path, buffer_size=BLOCK_VALUES, pre_buffer=False) as parquet:
        rows = max(256, BLOCK_VALUES // max(64, len(names)))
        for batch in parquet.iter_batches(rows, columns=names, use_threads=False):
            yield pa.Table.from_batches([batch]), None


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise UserError(
            f"Cannot open {path}: {error.strerror}. Check the path and its permissions."
        ) from error
    except (pa.ArrowException, OSError, EOFError, UnicodeError) as error:
        raise UserError(f"{path} is truncated or damaged ({error}). Copy or export it again.") from error
