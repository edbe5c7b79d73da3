"""A frozen language model as a fixed map from a prompt and its response to a vector."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pdmbrl.common.compute import choose_compute
from pdmbrl.common.console import track
from pdmbrl.common.errors import UserError
from pdmbrl.config.text import TextConfig
from pdmbrl.text.hub import load_pretrained

Exchange = tuple[str, str]
"""A prompt and a response."""

_LENGTH_STEP = 8
_BATCH_TOKENS = {"cpu": 1024, "cuda": 16384}
_FINGERPRINT_VALUES = 256


@dataclass(frozen=True)
class _Tokens:
    ids: list[int]
    types: list[int]
    in_response: list[bool]


class TextEncoder:
    """Averages one layer's states over the response's tokens, which see the prompt as context."""

    def __init__(self, config: TextConfig) -> None:
        self.compute = choose_compute(config.device, config.precision)
        model, self._tokenizer = load_pretrained(
            "AutoModel", config.encoder, self.compute.dtype, config.revision
        )
        shape = model.config.get_text_config()
        self._model = (model.get_encoder() if model.config.is_encoder_decoder else model).to(
            self.compute.device
        )
        self.dimension: int = shape.hidden_size
        self.layer: int = (shape.num_hidden_layers + 1) // 2 if config.layer is None else config.layer
        if not 0 <= self.layer <= shape.num_hidden_layers:
            raise UserError(f"text.layer={self.layer} does not exist. Give 0 to {shape.num_hidden_layers}.")
        if not self._tokenizer.is_fast:
            raise UserError(f"{config.encoder} has no tokenizer.json. Choose an encoder that has one.")
        limits = (getattr(shape, "max_position_embeddings", None), self._tokenizer.model_max_length)
        self.max_tokens: int = min(config.max_tokens, *filter(None, limits))
        self.fingerprint = _fingerprint(self._model)
        self._splitter = self._tokenizer.backend_tokenizer
        self._splitter.no_truncation()
        self._splitter.no_padding()

    def encode(self, exchanges: Sequence[Exchange], progress: bool = False) -> Tensor:
        """[len(exchanges), dimension], in float32 on the CPU."""
        states = torch.zeros(len(exchanges), self.dimension)
        for rows, batch in self.batches(exchanges, progress, fixed_shapes=False):
            states[rows] = batch
        return states

    def batches(
        self, exchanges: Sequence[Exchange], progress: bool, fixed_shapes: bool
    ) -> Iterator[tuple[list[int], Tensor]]:
        """Yields positions in `exchanges`, and their vectors [positions, dimension].

        Rounding follows a batch's shape. With `fixed_shapes`, a text's own length decides that shape, so
        one record does not move the features of others, which a sensitivity bound takes for granted.
        """
        tokens = [self._tokenise(*exchange) for exchange in exchanges]
        by_length = defaultdict(list)
        for row, text in enumerate(tokens):
            by_length[min((len(text.ids) // _LENGTH_STEP + 1) * _LENGTH_STEP, self.max_tokens)].append(row)
        plan = []
        for length, rows in sorted(by_length.items()):
            size = max(1, _BATCH_TOKENS[self.compute.device.type] // length)
            plan += [(length, size, rows[start : start + size]) for start in range(0, len(rows), size)]
        for length, size, rows in track(plan, "Encoding text") if progress and plan else plan:
            filler = rows[:1] * (size - len(rows)) if fixed_shapes else []
            yield rows, self._mean_states([tokens[row] for row in rows + filler], length)[: len(rows)]

    def _tokenise(self, prompt: str, response: str) -> _Tokens:
        first, second = (self._splitter.encode(text, add_special_tokens=False) for text in (prompt, response))
        room = self.max_tokens - self._tokenizer.num_special_tokens_to_add(pair=True)
        second.truncate(max(room - len(first), room // 2))
        first.truncate(room - len(second), direction="left")
        # Done by hand so that each side is cut at its own end. Only then does the tokenizer join them.
        joined = self._splitter.post_process(first, second)
        ordinary = [place for place, special in enumerate(joined.special_tokens_mask) if not special]
        answer = set(ordinary[len(first) :])
        return _Tokens(joined.ids, joined.type_ids, [place in answer for place in range(len(joined))])

    @torch.no_grad()
    def _mean_states(self, texts: list[_Tokens], length: int) -> Tensor:
        def padded(rows: list[list[Any]], value: int) -> Tensor:
            return torch.tensor([r + [value] * (length - len(r)) for r in rows], device=self.compute.device)

        inputs = {
            "input_ids": padded([text.ids for text in texts], self._tokenizer.pad_token_id or 0),
            "attention_mask": padded([[1] * max(len(text.ids), 1) for text in texts], 0),
        }
        if getattr(self._model.config, "type_vocab_size", 0) > 1:
            inputs["token_type_ids"] = padded([text.types for text in texts], 0)
        states = self._model(**inputs, output_hidden_states=True).hidden_states[self.layer].float()
        weights = padded([text.in_response for text in texts], 0)[..., None]
        means: Tensor = (states * weights).sum(1) / weights.sum(1).clamp(min=1)
        return means.nan_to_num(0.0, 0.0, 0.0).cpu()


def _fingerprint(model: torch.nn.Module) -> str:
    """Tells encoders apart by a sample of each weight matrix, the same in float32 and in bfloat16."""
    digests = []
    for name, weight in model.named_parameters():
        if weight.ndim > 1 and not name.startswith("pooler."):
            sample = weight.detach().flatten()[:: max(1, weight.numel() // _FINGERPRINT_VALUES)]
            digests.append(hashlib.sha256(sample.bfloat16().float().cpu().numpy().tobytes()).digest())
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:16]
