"""What the spelling of a step says about how far its value can be trusted to order rows."""

import re
from enum import IntFlag
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pdmbrl.data.tables.times import SPELT_TIME
from pdmbrl.tasks.spelling import BLANKS

Forms: TypeAlias = NDArray[np.uint8]


class Form(IntFlag):
    TIME = 1
    ZONED = 2
    YEAR_LAST = 4
    """As in 28/01/2025, without a `date_format`."""
    CYCLIC = 8
    """Read by a `date_format` that leaves out the year or the half of the day."""
    ONE_DECIMAL = 16
    """As in 2024.9."""
    TRAILING_ZERO = 32
    """As in 2024.10."""


_DOTTED = {Form.ONE_DECIMAL: r"^\d+[.,][1-9]$", Form.TRAILING_ZERO: r"^\d+[.,][1-9]0$"}
_SPELT = {
    Form.ZONED: r"(?i)(:\d\d|t\d+)([.,]\d+)? ?([ap]m ?)?(z|[+-]\d+(:\d\d)?)\b|utc|gmt",
    Form.YEAR_LAST: r"^\d\d?[-/.]\d\d?[-/.]\d{4}",
}


def step_forms(column: pa.ChunkedArray, date_format: str | None) -> Forms:
    """[rows] the flags of each cell in a column that has been read as steps."""
    stored = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if pa.types.is_timestamp(stored) or pa.types.is_date(stored):
        return np.full(len(column), Form.TIME | Form.ZONED * bool(getattr(stored, "tz", None)), np.uint8)
    forms = np.zeros(len(column), np.uint8)
    if stored not in (pa.string(), pa.large_string(), pa.string_view()):
        return forms
    text, patterns = pc.utf8_trim(column.cast(stored).cast(pa.string()), BLANKS), _DOTTED
    if date_format:
        forms[:] = Form.TIME | Form.ZONED * ("%z" in date_format) | Form.CYCLIC * _is_cyclic(date_format)
    elif pc.match_substring_regex(text[0], SPELT_TIME).as_py():
        forms[:], patterns = Form.TIME, _SPELT
    for form, pattern in patterns.items():
        forms[pc.match_substring_regex(text, pattern).to_numpy()] |= form.value
    return forms


def _is_cyclic(date_format: str) -> bool:
    codes = set(re.findall("%(.)", date_format))
    return not codes & set("YyGcx") or ("I" in codes) != ("p" in codes)
