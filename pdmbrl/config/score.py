"""Settings of `pdmbrl score`."""

from dataclasses import dataclass

from pdmbrl.common.errors import UserError
from pdmbrl.config.checking import Checked
from pdmbrl.config.value_types import Device, Precision


@dataclass(frozen=True)
class ScoreConfig(Checked):
    """The settings of `score`."""

    reward: str
    """A run of `pdmbrl reward` on text, or its release/ folder."""
    texts: str | None = None
    """A JSONL, JSON, CSV or Parquet file with `response` (or `completion`) and, optionally, `prompt`."""
    prompt: str = ""
    """The prompt that `response` answers."""
    response: str | None = None
    """One response to score, in place of `texts`."""
    out: str | None = None
    """A new JSONL file for the rows with their `score`."""
    encoder: str | None = None
    """Where the reward's encoder is, if not under the name that the release gives."""
    device: Device = "auto"
    """auto, cpu or cuda."""
    precision: Precision = "auto"
    """auto, float32 or bfloat16."""
    encoding: str | None = None
    """The encoding of a text file, such as cp1251, where the file leaves it open."""
    date_format: str | None = None
    """How a table spells its times, such as %d/%m/%Y, where the file leaves it open."""

    def _check_together(self) -> None:
        if (self.texts is None) == (self.response is None) or (self.texts is not None and self.prompt):
            raise UserError("Say what to score: either texts=FILE, or response=TEXT with its prompt=TEXT.")
