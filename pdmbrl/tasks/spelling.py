"""One spelling for each value of a category, however a file or a user types it."""

import math
import re
import unicodedata

import numpy as np

# "none" and "-" are left out, since they often name a real choice.
MISSING_VALUES = frozenset({"", "nan", "na", "n/a", "#n/a", "<na>", "null", "?"})

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,2})?")
_FLAGS = {"true": "1", "false": "0"}
# float32 holds every whole number up to this.
_EXACT = 2**24


def spelling(value: object) -> str:
    """Without letter case and spare blanks. `1`, `1.0`, `1,0` and `True` all give "1"."""
    if value is None:
        return ""
    text = " ".join(unicodedata.normalize("NFKC", str(value)).casefold().split())
    text = _FLAGS.get(text, text)
    if (number := number_of(text)) is None:
        return text
    return np.format_float_positional(np.float32(number + 0.0), trim="-")


def number_of(text: str) -> float | None:
    """What `text` stands for, if that is a number which float32 can tell from its neighbours."""
    if len(text) > 40 or not _NUMBER.fullmatch(text):
        return None
    number = float(text.replace(",", "."))
    return number if math.isfinite(number) and abs(number) <= _EXACT else None
