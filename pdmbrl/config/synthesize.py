"""Settings of `pdmbrl synthesize`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pdmbrl.config.checking import Checked
from pdmbrl.config.value_types import Episodes, Seed


@dataclass(frozen=True)
class SynthesizeConfig(Checked):
    """The settings of `synthesize`."""

    run: str | Path
    """A run's folder, or its release/ folder."""
    out: str | Path
    """A new .hdf5 (D4RL's layout), .npz, .csv or .parquet file, or a new folder (Minari's layout)."""
    episodes: Episodes = 1000
    """How many episodes to make up."""
    format: Literal["auto", "d4rl", "minari", "npz", "csv", "parquet"] = "auto"
    """auto goes by the name of `out`."""
    seed: Seed = 0
    """Fixes every draw."""
    env: str | None = None
    """The run's own `module:Id` environment, to allow importing it for someone else's release."""
