"""How text becomes features: the `text.` keys of `pdmbrl reward`."""

from dataclasses import dataclass
from typing import Annotated

from pdmbrl.config import limits
from pdmbrl.config.checking import Checked
from pdmbrl.config.value_types import Device, Precision, Whole, between


@dataclass(frozen=True)
class TextConfig(Checked):
    """The `text.` keys of `learn_reward`: how text becomes features."""

    _prefix = "text."

    encoder: str = "cross-encoder/ms-marco-MiniLM-L6-v2"
    """The frozen model that turns text into features: a Hugging Face name or a folder. It must be public."""
    revision: str | None = None
    """The encoder's branch, tag or commit on the hub."""
    layer: Whole | None = None
    """The layer whose states are averaged over the response. By default, the middle one."""
    max_tokens: Annotated[Whole, between(8, limits.MAX_TOKENS)] = 512
    """Tokens kept of a prompt and its response together. The prompt loses its start, a response its end."""
    reference: str | None = None
    """A file of PUBLIC `prompt` and `response` rows that scale the features, in place of built-in ones."""
    cache: str | None = None
    """An earlier run, or a folder, whose features to reuse and add to. By default, this run's sensitive/."""
    device: Device = "auto"
    """Where the encoder runs: auto, cpu or cuda."""
    precision: Precision = "auto"
    """The encoder's precision: auto, float32 or bfloat16."""
