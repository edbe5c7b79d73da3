"""Settings of `pdmbrl evaluate`."""

from dataclasses import dataclass
from pathlib import Path

from pdmbrl.common.errors import UserError


@dataclass(frozen=True)
class EvaluateConfig:
    run: str | Path
    """A run's folder, or its release/ folder."""
    episodes: int = 100
    """How many episodes to average over."""
    seed: int = 0
    """Fixes the start states."""
    env: str | None = None
    """A Gymnasium id, in place of the run's own. With neither, the world model's estimate is reported."""
    in_model: bool = False
    """Report the world model's estimate even though there is an environment."""
    horizon: int | None = None
    """End episodes after this many steps. By default the environment's limit, or 1,000 if it has none."""

    def __post_init__(self) -> None:
        if self.episodes < 1:
            raise UserError(f"episodes must be at least 1, but is {self.episodes}.")
        if self.horizon is not None and self.horizon < 1:
            raise UserError(f"horizon must be at least 1, but is {self.horizon}.")
        if self.seed < 0:
            raise UserError(f"seed must be 0 or more, but is {self.seed}.")
        if self.in_model and self.env is not None:
            raise UserError("in_model=true uses no environment. Leave out `env` or `in_model`.")
