"""Names among observations or actions, as numbers that stand in for them until a schema codes them."""

import hashlib
import math
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from pdmbrl.config.limits import MAX_NAME_LENGTH
from pdmbrl.data.tables.cells import MISSING_WORDS, Cells
from pdmbrl.data.trajectories.dataset import Floats
from pdmbrl.tasks.spelling import number_of, spelling

_SMALLEST_EXPONENT, _EXPONENTS = 127 - 8, 32


class NamedValues:
    """A number stands for itself, and a name for a hash of itself.

    So the ledger knows the data however the column is declared, and no row changes what another stands for,
    but to keep two values apart whose hashes meet.
    """

    def __init__(self) -> None:
        self.spellings: dict[float, str] = {}
        self._stand_ins: dict[str, float] = {"": math.nan}

    def read(self, cells: Cells, name: str) -> Floats:
        """[rows, 1], with NaN for an empty cell."""
        column = cells.table[name]
        is_stored_number = pa.types.is_floating(column.type)
        encoded = (column.combine_chunks() if is_stored_number else cells.text(name)).dictionary_encode(
            "encode"
        )
        indices, stand_ins = encoded.indices.to_numpy(), []
        for index, value in enumerate(encoded.dictionary.to_pylist()):
            if len(text := spelling(None if value != value else value)) > MAX_NAME_LENGTH:
                problem = f"holds a name of over {MAX_NAME_LENGTH} characters. Shorten it"
                raise cells.error(name, int((indices == index).argmax()), problem)
            stand_ins.append(self._stand_in(text))
        return np.array(stand_ins, np.float32)[indices, None]

    def _stand_in(self, text: str) -> float:
        if text not in self._stand_ins:
            number = number_of(text)
            value = _hashed(text) if number is None else np.float32(number)
            while float(value) in self.spellings:
                value = np.nextafter(value, np.float32(np.inf))
            self._stand_ins[text], self.spellings[float(value)] = float(value), text
        return self._stand_ins[text]


def as_if_undeclared(values: Floats, spellings: Mapping[float, str]) -> Floats:
    """[rows] of a category, as the ledger knows them: by no key of the user's, and by no order of rows."""
    numbers, places = np.unique(values, return_inverse=True)
    texts = [spellings.get(number, "") for number in numbers.tolist()]
    plain = [
        math.nan
        if text in MISSING_WORDS
        else _hashed(text)
        if (number := number_of(text)) is None
        else number
        for text in texts
    ]
    return np.array(plain, np.float32)[places]


def _hashed(text: str) -> np.float32:
    """Of moderate size and never zero, so that the reader takes it for an ordinary value."""
    bits = int.from_bytes(hashlib.sha256(text.encode(errors="replace")).digest()[:4])
    exponent = _SMALLEST_EXPONENT + (bits >> 23) % _EXPONENTS
    return np.uint32(bits & 0x807FFFFF | exponent << 23).view(np.float32)
