"""Settings of `pdmbrl audit`: those of `train`, and a few of its own."""

from dataclasses import dataclass
from typing import Annotated

from pdmbrl.config import limits
from pdmbrl.config.train import TrainConfig
from pdmbrl.config.value_types import Whole, between


@dataclass(frozen=True)
class AuditConfig(TrainConfig):
    """The settings of `audit`: those of `train`, and a few of its own."""

    out: str | None = None
    """The folder for the report and the plot. Left out, the first free one of runs/1, runs/2, ..."""
    canaries: Annotated[Whole, between(100, limits.MAX_CANARIES)] = 2000
    """How many canaries to plant, each in the data by a fair coin. More allow a higher bound."""
    repeats: Annotated[Whole, between(1, 10_000)] | None = None
    """Plant that many canaries this many times over. Left out, up to 120 with the default number, and else 1.
    """
    membership: bool = True
    """Also attack the released model by membership inference. That takes three more model fits."""
    preference_method: str | None = None
    """Audit this method of `pdmbrl reward` instead, on made-up comparisons, with the `privacy` settings."""
