"""How text becomes features: the `text.` keys of `pdmbrl reward`."""

from dataclasses import dataclass

from pdmbrl.common.errors import UserError


@dataclass(frozen=True)
class TextConfig:
    encoder: str = "cross-encoder/ms-marco-MiniLM-L6-v2"
    """The frozen model that turns text into features: a Hugging Face name or a folder. It must be public."""
    revision: str | None = None
    """The encoder's branch, tag or commit on the hub."""
    layer: int | None = None
    """The layer whose states are averaged over the response. By default, the middle one."""
    max_tokens: int = 512
    """Tokens kept of a prompt and its response together. The prompt loses its start, a response its end."""
    reference: str | None = None
    """A file of PUBLIC `prompt` and `response` rows that scale the features, in place of built-in ones."""
    cache: str | None = None
    """An earlier run, or a folder, whose features to reuse and add to. By default, this run's sensitive/."""
    device: str = "auto"
    """Where the encoder runs: auto, cpu or cuda."""
    precision: str = "auto"
    """The encoder's precision: auto, float32 or bfloat16."""

    def __post_init__(self) -> None:
        if self.max_tokens < 8:
            raise UserError(f"text.max_tokens={self.max_tokens} leaves no room for text. Give 8 or more.")
