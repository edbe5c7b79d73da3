"""The source of all noise, and of every draw that touches records."""

import hashlib
import secrets
from dataclasses import dataclass

import numpy as np
from randomgen import AESCounter


@dataclass(frozen=True)
class Randomness:
    """AES in counter mode, keyed by the operating system. With `noise_seed`, repeatable and not private."""

    noise_seed: int | None = None

    def generator(self, name: str, index: int = 0) -> np.random.Generator:
        """A generator for round `index` of mechanism `name`.

        Each has a key of its own that is never stored, so no checkpoint can give the noise away.
        """
        if self.noise_seed is None:
            key = secrets.randbits(128)
        else:
            label = f"{self.noise_seed}/{name}/{index}".encode()
            key = int.from_bytes(hashlib.sha256(label).digest()[:16], "little")
        return keyed_generator(key)


def keyed_generator(key: int) -> np.random.Generator:
    return np.random.Generator(AESCounter(key=key))
