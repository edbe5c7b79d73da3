"""Settings of `pdmbrl queries`."""

import math
from dataclasses import dataclass

from pdmbrl.common.errors import UserError


@dataclass(frozen=True)
class QueriesConfig:
    run: str
    """A run that has released a world model, or its release/ folder."""
    pairs: int = 2000
    """How many pairs of segments to draw."""
    out: str = "runs/queries"
    """A new folder for the segments and the labelling page."""
    segment_length: int = 25
    """Steps in a segment."""
    lead_in: int = 50
    """A segment starts up to this many model steps after a reset."""
    seed: int = 0
    """Fixes the segments and any simulated labels."""
    users: int = 0
    """Simulated Bradley-Terry labellers, for experiments. If there are any, they write labels.jsonl."""
    labels_per_user: int = 20
    """Pairs that each simulated user labels."""
    true_reward: str = "auto"
    """What simulated users judge by: env, model (the world model's reward), or package.module:function of
    observations and actions. auto is env where the environment can be set to a state, else model."""
    temperature: float = 1.0
    """A simulated user prefers b with chance sigmoid((return of b - return of a) / temperature)."""
    tie_rate: float = 0.0
    """The chance that a simulated user calls an even pair a tie."""

    def __post_init__(self) -> None:
        least = {"pairs": 1, "segment_length": 1, "labels_per_user": 1, "lead_in": 0, "users": 0, "seed": 0}
        for key, floor in least.items():
            if getattr(self, key) < floor:
                raise UserError(f"{key} is {getattr(self, key)}. Give {floor} or more.")
        if not 0 < self.temperature < math.inf:
            raise UserError(f"temperature is {self.temperature}. Give a number above 0.")
        if not 0 <= self.tie_rate <= 1:
            raise UserError(f"tie_rate is {self.tie_rate}. Give a chance from 0 to 1.")
