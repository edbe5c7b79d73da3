"""A released reward on text: the public feature map, and the scorer that TRL can call."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pdmbrl.common.errors import UserError
from pdmbrl.config.text import TextConfig
from pdmbrl.data.messages import Text, checked_text, plain_text
from pdmbrl.loading.releases import load_reward_model
from pdmbrl.models.reward import RewardModel
from pdmbrl.runs.files import check_plain_file, read_json
from pdmbrl.runs.folder import RunFolder
from pdmbrl.runs.limits import MAX_TEXT_BYTES
from pdmbrl.text.encoder import TextEncoder
from pdmbrl.text.hub import is_local, is_on_hub

ENCODER_PATH_FILE = "encoder_path.json"
_FEATURE_LIMIT = 6.0
_QUIET_UP_TO = 256


@dataclass(frozen=True)
class FeatureMap:
    """How features are made, as a release states it. None of it depends on the preferences.

    `name` is the encoder's hub name or, if `local`, the last part of its path.
    """

    name: str
    local: bool
    revision: str | None
    fingerprint: str
    layer: int
    max_tokens: int
    centre: list[float]
    scale: list[float]

    def features(self, states: Tensor) -> Tensor:
        """The encoder's output [texts, dimension] -> features of the same shape."""
        scaled = (states - torch.tensor(self.centre)) / torch.tensor(self.scale)
        return scaled.clamp(-_FEATURE_LIMIT, _FEATURE_LIMIT)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


class TextReward:
    """`reward(prompts, completions)` gives one score each, so it can go in a TRL trainer's `reward_funcs`."""

    def __init__(self, model: RewardModel, feature_map: FeatureMap, encoder: TextEncoder) -> None:
        self.__name__ = "pdmbrl_reward"
        self._model, self._feature_map, self._encoder = model, feature_map, encoder

    @torch.no_grad()
    def __call__(self, prompts: Sequence[Text], completions: Sequence[Text], **_: Any) -> list[float]:
        """Each text is a string or a list of chat messages. Only differences between scores mean anything."""
        if isinstance(prompts, str) or isinstance(completions, str) or len(prompts) != len(completions):
            raise UserError("Give two lists of equal length: the prompts, and one completion for each.")
        exchanges = [
            (plain_text(checked_text(p, f"Prompt {n}")), plain_text(checked_text(c, f"Completion {n}")))
            for n, (p, c) in enumerate(zip(prompts, completions, strict=True), 1)
        ]
        if not exchanges:
            return []
        states = self._encoder.encode(exchanges, progress=len(exchanges) > _QUIET_UP_TO)
        with torch.autocast("cpu", enabled=False):
            return self._model.score(self._feature_map.features(states)).tolist()


def load_text_reward(
    run: str | Path, encoder: str | None = None, device: str = "auto", precision: str = "auto"
) -> TextReward:
    """The reward that `run`, or a bare release/ folder, holds. `encoder` says where its encoder now is."""
    model = load_reward_model(run)
    if model.shape.encoder is None:
        raise UserError(f"The reward in {run} does not score text. Give one learned from a file of texts.")
    stated = FeatureMap(**model.shape.encoder)
    source = encoder or _stated_encoder(run, stated)
    revision = None if encoder else stated.revision
    compute: dict[str, Any] = {"device": device, "precision": precision}
    loaded = TextEncoder(TextConfig(source, revision, stated.layer, stated.max_tokens, **compute))
    if loaded.fingerprint != stated.fingerprint or loaded.dimension != model.shape.inputs:
        raise UserError(
            f"{source} does not have the weights that this reward was learned on, so its scores would be "
            f"meaningless. Give a copy of the original {stated.name} with encoder=FOLDER."
        )
    return TextReward(model, stated, loaded)


def _stated_encoder(run: str | Path, stated: FeatureMap) -> str:
    """A release holds no local paths. A run remembers this one, and is believed if it is the user's own."""
    if not stated.local:
        if is_on_hub(stated.name, stated.revision):
            return stated.name
        raise UserError(
            f"This reward's encoder, {stated.name}, could mean a path on this machine, and a release may not "
            "choose one. If you trust it, say where the encoder is: encoder=FOLDER."
        )
    folder = RunFolder.open(run)
    record = folder.sensitive / ENCODER_PATH_FILE
    with suppress(UserError):
        check_plain_file(folder.path, record, MAX_TEXT_BYTES)
        if folder.is_own() and isinstance(path := read_json(record), str) and is_local(path):
            return path
    raise UserError(
        f"This reward's encoder was a folder named {stated.name}. Say where it is: encoder=FOLDER."
    )
