"""Settings of `pdmbrl collect`."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from pdmbrl.config.checking import Checked
from pdmbrl.config.value_types import (
    Episodes,
    NotNegative,
    Number,
    Steps,
    Updates,
    Whole,
    seed_bits,
)


@dataclass(frozen=True)
class CollectConfig(Checked):
    """The settings of `collect`."""

    env: str
    """A Gymnasium id with Box actions, such as Hopper-v5 or dm_control/cartpole-swingup-v0."""
    out: str
    """A new .hdf5 (D4RL's layout), .npz, .csv or .parquet file, or a new folder (Minari's layout)."""
    episodes: Episodes = 100
    """How many episodes to record."""
    behaviour: str = "random"
    """random; medium (SAC trained now); replay (what SAC does while it learns); demo (Pendulum's scripted
    controllers); or a Stable-Baselines3 .zip. Loading a .zip runs its pickle, so use only one you trust."""
    format: Literal["auto", "d4rl", "minari", "npz", "csv", "parquet"] = "auto"
    """auto goes by the name of `out`."""
    seed: Annotated[Whole, seed_bits(32)] = 0
    """Fixes the resets and the behaviour."""
    noise: NotNegative = 0.0
    """The deviation of Gaussian noise added to a trained agent's actions, in half-ranges."""
    horizon: Steps | None = None
    """Cut episodes at this length. Needed if the environment has no time limit."""
    train_steps: Updates | None = None
    """medium: the most steps that SAC learns for. Left out, 300,000 with a target, else 20 time limits."""
    target_return: Annotated[Number, Field(ge=-math.inf, description="a number")] | None = None
    """medium: stop learning at this mean over 5 episodes. Left out, a third of D4RL's expert, if known."""
    replay_out: str | None = None
    """medium: also write the episodes that SAC learned from here."""
