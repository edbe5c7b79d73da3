"""Times as people spell them. Each cell is read by itself, and one without a zone counts as UTC."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import dateutil.parser
import pyarrow as pa
import pyarrow.compute as pc

SPELT_TIME = r"\d[-/:]\d|\d\.\d\d?\.\d|\pL{3}.*\d|\d.*\pL{3}"
"""Tells a time from a number."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAMED_MONTH = re.compile(r"(?=.*\b\d{4}\b).*(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)", re.I)
_YEAR_LAST = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.]\d{4}\b")
_YEAR_FIRST = re.compile(r"\d{4}[-/.](\d\d?)[-/.]\d")
_ISO_MONTH = re.compile(r"\d{4}-(0[1-9]|1[0-2])")
# People write GMT+2 for two hours ahead, and dateutil takes it for two hours behind.
_BEFORE_OFFSET = re.compile(r"(GMT|UTC) ?(?=[+-]\d)")
_LONGEST = 100


def microseconds(text: pa.Array, date_format: str | None) -> pa.Array:
    """[rows] since 1970, and null where a cell is no time or is ambiguous."""
    for zone in () if date_format else (None, "UTC"):
        with suppress(pa.ArrowInvalid):  # Arrow reads ISO 8601 a hundred times as fast.
            return (
                pc.cast(text, pa.timestamp("ns", zone))
                .cast(pa.timestamp("us", zone), safe=False)
                .cast("int64")
            )
    if date_format and re.search("%[UWV]", date_format) and not re.search("%[aAuw]", date_format):
        # Without a weekday, strptime passes over the week.
        text = pc.binary_join_element_wise(text.cast(pa.string()), "1", " ")
        date_format += " %u"
    encoded = text.dictionary_encode()
    distinct = [_microseconds(cell, date_format) for cell in encoded.dictionary.to_pylist()]
    return pa.array(distinct, pa.int64()).take(encoded.indices)


def _microseconds(cell: str, date_format: str | None) -> int | None:
    if len(cell) > _LONGEST or not (date_format or _has_one_reading(cell)):
        return None
    try:
        if date_format:
            time = datetime.strptime(cell, date_format)
        else:
            cell = _BEFORE_OFFSET.sub("", cell)
            time = dateutil.parser.parse(cell, default=datetime(1970, 1, 1), tzinfos=_offset)
        return (time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
    except (ValueError, ArithmeticError, re.error):
        return None


def _has_one_reading(cell: str) -> bool:
    if match := _YEAR_LAST.match(cell):
        first, second = map(int, match.groups())
        return first == second or max(first, second) > 12
    if match := _YEAR_FIRST.match(cell):
        return int(match[1]) <= 12  # dateutil would exchange day and month in just these cells.
    return bool(_ISO_MONTH.fullmatch(cell) or _NAMED_MONTH.match(cell))


def _offset(name: str | None, offset: int | None) -> int | None:
    if name is not None and offset is None:
        raise ValueError(f"{name} stands for several time zones")
    return offset
