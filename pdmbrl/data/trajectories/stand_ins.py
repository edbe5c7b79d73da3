"""The float32 by which a dataset's fingerprint knows a category's value. Ledgers are filed under it."""

import hashlib
import math
import re
from collections.abc import Mapping

import numpy as np

from pdmbrl.data.trajectories.dataset import Floats
from pdmbrl.tasks.spelling import LARGEST_EXACT, MISSING_WORDS, folded

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,2})?")


def as_if_undeclared(values: Floats, spellings: Mapping[float, str]) -> Floats:
    """[rows] of a category, as the ledger knows them: by no key of the user's, and by no order of rows."""
    numbers, places = np.unique(values, return_inverse=True)
    texts = [plain_spelling(spellings.get(number, "")) for number in numbers.tolist()]
    return np.array([math.nan if text in MISSING_WORDS else stand_in(text) for text in texts], "f")[places]


def plain_spelling(text: str) -> str:
    text = folded(text)
    text = {"true": "1", "false": "0"}.get(text, text)
    if (number := number_in(text)) is None:
        return text
    return np.format_float_positional(np.float32(number + 0.0), trim="-")


def number_in(text: str) -> float | None:
    if len(text) > 40 or not _NUMBER.fullmatch(text):
        return None
    number = float(text.replace(",", "."))
    return number if abs(number) <= LARGEST_EXACT else None


def stand_in(text: str) -> np.float32:
    if (number := number_in(text)) is not None:
        return np.float32(number)
    return hashed(text)


def hashed(text: str) -> np.float32:
    """Of moderate size and never zero, so that the reader takes it for an ordinary value."""
    bits = int.from_bytes(hashlib.sha256(text.encode(errors="replace")).digest()[:4])
    return np.uint32(bits & 0x807FFFFF | (119 + (bits >> 23) % 32) << 23).view(np.float32)
