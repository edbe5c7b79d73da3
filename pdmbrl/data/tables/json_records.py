"""JSON records: one a line, spread over lines, or in one array."""

import json
import re
from collections.abc import Iterator
from typing import Any

from pdmbrl.common.errors import UserError
from pdmbrl.data.limits import MAX_NESTING
from pdmbrl.data.tables.decoding import ASK_FOR_ENCODING, TextFile

_SUFFIXES = (".jsonl", ".json", ".ndjson")
# Blanks, comment lines and the fence of a Markdown block.
_BETWEEN = re.compile(r"(?:[\s\ufeff\x1a]+|(?://|#|```).*)*+")
_RECORD_LINE = re.compile(r"\n\{.+\}\n")


def holds_json(file: TextFile) -> bool:
    with file.open() as text:
        opening = "".join(text.read(4096).split()).lstrip("\ufeff")
    return opening.startswith(("{", "[{")) or file.path.suffix.lower() in _SUFFIXES


def certain_text(file: TextFile) -> str:
    """The whole text, unless its letters would rest on a guess."""
    if file.guessed:
        raise UserError(
            f"{file.path} is not UTF-8, so its letters depend on its encoding. {ASK_FOR_ENCODING}."
        )
    return file.read()


def json_records(file: TextFile) -> Iterator[tuple[Any, int]]:
    """Each record, with the line on which it or its array begins."""
    text, decoder, line, start, end = certain_text(file), json.JSONDecoder(), 1, 0, 0
    while (gap := _BETWEEN.match(text, end)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        place = f"{file.path}: the record on line {line}"
        try:
            value, end = decoder.raw_decode(text, start)
        except RecursionError:
            raise _too_deep(place) from None
        except ValueError as error:
            raise UserError(
                f"{place} is not JSON ({error}). Repair or remove it; the file may be truncated."
            ) from error
        if text.count("[", start, end) + text.count("{", start, end) > MAX_NESTING:
            _check_nesting(value, place)
        if isinstance(value, dict) and _RECORD_LINE.search(text, start, end):
            raise UserError(f"{place} is left open, and takes in the record below it. Repair or remove it.")
        yield from ((record, line) for record in (value if isinstance(value, list) else [value]))


def embedded_json(text: str) -> Any:
    """The value that a cell spells as JSON, or else the text as it is."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text
    _check_nesting(value, "The JSON in a cell")
    return value


def _check_nesting(value: Any, place: str) -> None:
    level: list[Any] = [[value]]
    for _ in range(MAX_NESTING + 1):
        parts = (parent.values() if isinstance(parent, dict) else parent for parent in level)
        if not (level := [child for part in parts for child in part if isinstance(child, (list, dict))]):
            return
    raise _too_deep(place)


def _too_deep(place: str) -> UserError:
    return UserError(
        f"{place} is nested too deeply: the limit is {MAX_NESTING} levels. Flatten or remove it."
    )
