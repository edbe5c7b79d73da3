"""Names among observations or actions, as numbers that stand in for them until a schema codes them."""

import math

import numpy as np

from pdmbrl.config.limits import MAX_NAME_LENGTH
from pdmbrl.data.tables.cells import Cells
from pdmbrl.data.trajectories.dataset import Floats
from pdmbrl.data.trajectories.stand_ins import hashed
from pdmbrl.tasks.codec import amount
from pdmbrl.tasks.spelling import LARGEST_EXACT, spelling, text_of


class NamedValues:
    """A small number stands for itself, and a name for a hash of itself.

    So no row changes what another stands for, but to keep two values apart whose stand-ins meet.

    Attributes:
        spellings: the value of each stand-in, as the file first writes it.
    """

    def __init__(self) -> None:
        self.spellings: dict[float, str] = {}
        self._stand_ins: dict[str, float] = {"": math.nan}

    def read(self, cells: Cells, name: str) -> Floats:
        """[rows, 1], with NaN for an empty cell."""
        encoded = cells.names(name).dictionary_encode("encode")
        indices, stand_ins = encoded.indices.to_numpy(), []
        for index, text in enumerate(map(text_of, encoded.dictionary.to_pylist())):
            if len(key := spelling(text)) > MAX_NAME_LENGTH:
                problem = f"holds a name of over {MAX_NAME_LENGTH} characters. Shorten it"
                raise cells.error(name, int((indices == index).argmax()), problem)
            stand_ins.append(self._stand_in(key, text))
        return np.array(stand_ins, np.float32)[indices, None]

    def _stand_in(self, key: str, text: str) -> float:
        if key not in self._stand_ins:
            number = amount(key)
            value = hashed(key) if number is None or abs(number) > LARGEST_EXACT else np.float32(number)
            while float(value) in self.spellings:
                value = np.nextafter(value, np.float32(np.inf))
            self._stand_ins[key], self.spellings[float(value)] = float(value), text
        return self._stand_ins[key]
