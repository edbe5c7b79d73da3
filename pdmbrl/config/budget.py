"""Settings of `pdmbrl budget`."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class BudgetConfig:
    sampling_rate: float
    """The chance q that a unit takes part in a round."""
    rounds: int
    """The number of rounds T."""
    noise_multiplier: float | None = None
    """The noise's deviation over the clip norm, z. Give this to learn epsilon."""
    epsilon: float | None = None
    """Give this in place of noise_multiplier to learn the noise that it needs."""
    delta: float = 1e-5
    """The delta of the guarantee."""
    accountant: Literal["pld", "rdp"] = "pld"
    """pld (privacy loss distributions, tighter) or rdp (Renyi differential privacy)."""
