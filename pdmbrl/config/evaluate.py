"""Settings of `pdmbrl evaluate`."""

from dataclasses import dataclass
from pathlib import Path

from pdmbrl.common.errors import UserError
from pdmbrl.config.checking import Checked
from pdmbrl.config.value_types import Episodes, Seed, Steps


@dataclass(frozen=True)
class EvaluateConfig(Checked):
    """The settings of `evaluate`."""

    run: str | Path
    """A run's folder, or its release/ folder."""
    episodes: Episodes = 100
    """How many episodes to average over."""
    seed: Seed = 0
    """Fixes the start states."""
    env: str | None = None
    """A Gymnasium id, in place of the run's own. With neither, the world model's estimate is reported."""
    in_model: bool = False
    """Report the world model's estimate even though there is an environment."""
    horizon: Steps | None = None
    """End episodes after this many steps. By default the environment's limit, or 1,000 if it has none."""

    def _check_together(self) -> None:
        if self.in_model and self.env is not None and ":" not in self.env:  # module:Id allows an import.
            raise UserError("in_model=true uses no environment. Leave out `env` or `in_model`.")
