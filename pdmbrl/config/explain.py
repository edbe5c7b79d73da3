"""Settings of `pdmbrl explain`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pdmbrl.config import limits
from pdmbrl.config.checking import Checked
from pdmbrl.config.value_types import Seed, Whole, between


@dataclass(frozen=True)
class ExplainConfig(Checked):
    """The settings of `explain`."""

    run: str | Path
    """A run's folder, or its release/ folder."""
    out: str | Path | None = None
    """A new folder, for a run whose policy is the rules. Left out, they are only shown."""
    rules: Annotated[Whole, between(1, limits.MAX_RULES)] = 12
    """The most rules to make. There are fewer where more would add little."""
    seed: Seed = 0
    """Fixes the episodes that the world model makes up."""
    env: str | None = None
    """The run's own `module:Id` environment, to allow importing it for someone else's release."""
