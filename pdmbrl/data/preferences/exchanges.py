"""Files of prompts, or of prompts and their responses, through the same readers as preferences."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pdmbrl.common.errors import UserError
from pdmbrl.data.messages import Text, checked_text, parsed_cell
from pdmbrl.data.roles import normalise
from pdmbrl.data.tables.decoding import explained, text_file
from pdmbrl.data.tables.json_records import certain_text, holds_json, json_records
from pdmbrl.data.tables.kinds import kind_of
from pdmbrl.data.tables.reading import Reading
from pdmbrl.data.tables.table import open_table

_SPELLINGS = {"prompt": ("prompt",), "response": ("response", "completion")}


@dataclass(frozen=True)
class Exchanges:
    """`rows` have all of the file's columns, under its own names."""

    source: str
    rows: list[dict[str, Any]]

    def texts(self, role: str, optional: bool = False) -> list[Text]:
        """Each row's `prompt` or `response`. An `optional` one that is missing is empty."""
        texts = []
        for number, row in enumerate(self.rows, 1):
            cells = {normalise(name): cell for name, cell in row.items()} | row
            cell = next((cells[word] for word in _SPELLINGS[role] if cells.get(word) is not None), None)
            place = f"`{role}` in row {number} of {self.source}"
            texts.append(checked_text(parsed_cell(cell or "" if optional else cell), place))
        return texts


def read_exchanges(path: str | Path, encoding: str | None = None) -> Exchanges:
    """From a table or a JSON file. A line of a .txt file, or a bare JSON value, is a row's `prompt`."""
    path = Path(path).expanduser()
    with explained(str(path)):
        is_lines = path.name.lower().endswith((".txt", ".txt.gz"))
        file = text_file(path, encoding) if is_lines or kind_of(path) == "text" else None
        if file and is_lines:
            # Not splitlines(), which also breaks at separators that a text may hold.
            rows: list[Any] = [line for line in certain_text(file).split("\n") if line.strip()]
        elif file and holds_json(file):
            rows = [record for record, _ in json_records(file)]
        else:
            table = open_table(path, _header_test, Reading(encoding, lenient=True))
            cells = table.read()
            columns = zip(*map(cells.values, table.names), strict=True)
            rows = [dict(zip(table.names, row, strict=True)) for row in columns]
    if not rows:
        raise UserError(f"{path} is empty. Give a file with at least one row.")
    return Exchanges(str(path), [row if isinstance(row, dict) else {"prompt": row} for row in rows])


def _header_test(names: Sequence[str]) -> tuple[bool, int]:
    known = sum(normalise(name) in words for name in names for words in _SPELLINGS.values())
    return known > 0, known
