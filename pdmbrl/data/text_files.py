"""Files of prompts, or of texts to score."""

import csv
import json
from pathlib import Path
from typing import Any

from pdmbrl.common.errors import UserError

Row = dict[str, Any]


def read_text_rows(path: str | Path) -> list[Row]:
    """The rows of a JSONL, JSON, CSV or Parquet file. Each line of a .txt file is a row's `prompt`."""
    path = Path(path).expanduser()
    readers = {".jsonl": _json_lines, ".json": _json, ".csv": _csv, ".parquet": _parquet, ".txt": _lines}
    if not path.is_file():
        raise UserError(f"There is no file {path}. Check the path.")
    if path.suffix.lower() not in readers:
        raise UserError(f"The format of {path} is not known. Use one of: {', '.join(readers)}.")
    try:
        rows = readers[path.suffix.lower()](path)
    except (OSError, ValueError, csv.Error) as error:
        raise UserError(
            f"Cannot read {path}: {error}. Repair the file, or export it again as UTF-8."
        ) from error
    if not rows:
        raise UserError(f"{path} is empty. Give a file with at least one row.")
    return [row if isinstance(row, dict) else {"prompt": row} for row in rows]


def _numbered_lines(path: Path) -> list[tuple[int, str]]:
    # Not splitlines(), which also breaks at separators that are legal inside a JSON string.
    lines = path.read_text(encoding="utf-8-sig").split("\n")
    return [(number, line) for number, line in enumerate(lines, 1) if line.strip()]


def _lines(path: Path) -> list[Any]:
    return [line for _, line in _numbered_lines(path)]


def _json_lines(path: Path) -> list[Any]:
    rows = []
    for number, line in _numbered_lines(path):
        try:
            rows.append(json.loads(line))
        except json.JSONDecodeError as error:
            raise ValueError(f"line {number} is not JSON ({error.msg})") from error
    return rows


def _json(path: Path) -> list[Any]:
    rows = json.loads(path.read_text(encoding="utf-8-sig"))
    if not isinstance(rows, list):
        raise ValueError("it does not hold a list of rows")
    return rows


def _csv(path: Path) -> list[Any]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def _parquet(path: Path) -> list[Any]:
    import pyarrow.parquet

    return list(pyarrow.parquet.read_table(path).to_pylist())
