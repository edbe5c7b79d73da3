"""Settings of `pdmbrl compare`."""

from dataclasses import dataclass
from pathlib import Path

from pdmbrl.config.checking import Checked
from pdmbrl.config.value_types import Episodes, Seed


@dataclass(frozen=True)
class CompareConfig(Checked):
    """The settings of `compare`."""

    runs: str | Path
    """A folder that holds training runs, at any depth."""
    out: str | Path | None = None
    """The folder for the tables and the plot. By default, comparison/ inside `runs`."""
    episodes: Episodes = 100
    """Episodes for each run. Evaluations are kept, so each is made once."""
    seed: Seed = 0
    """Fixes the start states, which are the same for every run."""
    env: str | None = None
    """A Gymnasium id, in place of each run's own."""
    releasable: bool = False
    """Leave out non-private runs and the data's mean, so that the result can be published."""
