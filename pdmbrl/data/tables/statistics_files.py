"""The files of Stata, SPSS and SAS. Their cells become text, and a value with a label becomes that label."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pdmbrl.common.errors import UserError
from pdmbrl.data.limits import check_bytes, check_unpacked
from pdmbrl.data.roles import named_among
from pdmbrl.data.tables.reading import Reading
from pdmbrl.data.tables.typed_cells import reader_library, text_column
from pdmbrl.data.trajectories.dataset import BLOCK_VALUES, Integers

PACKAGES = {"dta": "Stata", "sav": "SPSS", "por": "SPSS", "sas7bdat": "SAS", "xport": "SAS"}
_CELL_BYTES = 32
_XPORT_RECORD_BYTES = 80


@dataclass(frozen=True)
class StatisticsFile:
    path: Path
    kind: str
    reading: Reading

    @cached_property
    def names(self) -> list[str]:
        return list(self._metadata.column_names)

    @cached_property
    def labels(self) -> dict[str, dict[Any, str]]:
        """The value labels of each column that has some, unless `columns.codes` names it."""
        coded = set(named_among(self.names, self.reading.codes, "columns.codes", "columns"))
        return {name: own for name, own in self._metadata.variable_value_labels.items() if name not in coded}

    @cached_property
    def rows(self) -> int:
        if self._metadata.number_rows is not None:
            return int(self._metadata.number_rows)
        # A file that does not state its rows spends at least a byte on each cell, but for zipped SPSS.
        most = self.path.stat().st_size
        check_bytes(str(self.path), _CELL_BYTES * most // max(1, len(self.names)), "its rows")
        count = int(self._read(usecols=self.names[:1], row_limit=most)[1].number_rows)
        if count == most:
            raise UserError(f"{self.path} does not say how many rows it has. Save it uncompressed.")
        return count

    def batches(self, names: Sequence[str]) -> Iterator[tuple[pa.Table, Integers | None]]:
        """The columns `names`, with each row's number. Rows without any value in them are left out."""
        stored = self.rows * sum(self._metadata.variable_storage_width[name] for name in names)
        check_unpacked(str(self.path), stored, self.path.stat().st_size)
        check_bytes(str(self.path), stored + _CELL_BYTES * self.rows * len(names), f"its {self.rows:,} rows")
        columns, count = self._read(usecols=list(names))[0], max(256, BLOCK_VALUES // len(names))
        for first in range(0, self.rows, count):
            texts = [self._text(name, columns[name][first : first + count]) for name in names]
            filled = np.any([pc.not_equal(text, "") for text in texts], axis=0)
            yield pa.table(texts, list(names)).filter(filled), first + 1 + np.flatnonzero(filled)

    def _text(self, name: str, cells: list[Any]) -> pa.Array:
        if self._metadata.readstat_variable_types[name] == "float":
            cells = list(np.array(cells, np.float32))  # Widened, 0.1 would be 0.10000000149.
        if labels := self.labels.get(name):
            cells = [labels.get(cell) or cell for cell in cells]
        return text_column(cells, self.reading.date_format)

    @cached_property
    def _metadata(self) -> Any:
        if self.kind == "xport" and self.path.stat().st_size % _XPORT_RECORD_BYTES:
            raise UserError(f"{self.path} is a truncated SAS transport file. Copy or export it again.")
        return self._read(metadataonly=True)[1]

    def _read(self, **options: Any) -> tuple[dict[str, list[Any]], Any]:
        what = f"a file of {PACKAGES[self.kind]}"
        library = reader_library("pyreadstat", str(self.path), what)
        if self.reading.encoding and self.kind != "por":
            options["encoding"] = self.reading.encoding
        try:
            columns, metadata = getattr(library, f"read_{self.kind}")(
                self.path, output_format="dict", **options
            )
        except (library.ReadstatError, library.PyreadstatError, OverflowError) as error:
            raise UserError(
                f"{self.path} is {what} that cannot be read ({error}). Copy or export it again or, if its "
                "letters are the cause, name their encoding, as in encoding=cp1252."
            ) from error
        return columns, metadata
