"""Settings of `pdmbrl inspect`."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class PreviewConfig:
    epsilon: float = 1.0
    """Show the noise that `pdmbrl train` would add at this epsilon. Nothing is spent."""
    delta: float = 1e-5
    """The delta of that guarantee."""
    accountant: Literal["pld", "rdp"] = "pld"
    """pld (tighter) or rdp."""


@dataclass(frozen=True)
class InspectConfig:
    dataset: str | None = None
    """A file, a Minari folder or id, or a D4RL name. Left out, the built-in Pendulum demo."""
    env: str | None = None
    """Check the data against this Gymnasium id. Left out, the one that the data names; `none` for none."""
    columns: dict[str, str] | None = None
    """Which column or array plays which role, such as columns.episode=trip_id."""
    privacy: PreviewConfig = PreviewConfig()
    encoding: str | None = None
    """The encoding of a text file, such as cp1251, where the file leaves it open."""
    date_format: str | None = None
    """How a table spells its times, such as %d/%m/%Y, where the file leaves it open."""
