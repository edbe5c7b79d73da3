"""Settings of `pdmbrl budget`."""

from dataclasses import dataclass

from pdmbrl.common.errors import UserError
from pdmbrl.config.checking import Checked
from pdmbrl.config.value_types import Accountant, BelowOne, Count, Epsilon, NotNegative, Share


@dataclass(frozen=True)
class BudgetConfig(Checked):
    """The settings of `budget`: one sampled Gaussian mechanism."""

    sampling_rate: Share
    """The chance q that a unit takes part in a round."""
    rounds: Count
    """The number of rounds T."""
    noise_multiplier: NotNegative | None = None
    """The noise's deviation over the clip norm, z. Give this to learn epsilon."""
    epsilon: Epsilon | None = None
    """Give this in place of noise_multiplier to learn the noise that it needs."""
    delta: BelowOne = 1e-5
    """The delta of the guarantee."""
    accountant: Accountant = "pld"
    """pld (privacy loss distributions, tighter) or rdp (Renyi differential privacy)."""

    def _check_together(self) -> None:
        if (self.epsilon is None) == (self.noise_multiplier is None):
            raise UserError("Give one of `noise_multiplier` and `epsilon`. The other is computed from it.")
