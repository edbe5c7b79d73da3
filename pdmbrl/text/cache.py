"""Encoder outputs kept on disk. They reveal their texts, so they are as sensitive as the texts are."""

import hashlib
import json
import secrets
import time
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from pdmbrl.common.console import warn
from pdmbrl.runs import tensors
from pdmbrl.runs.files import explained_write_errors, write_atomically
from pdmbrl.text.encoder import Exchange, TextEncoder

_SECONDS_BETWEEN_SAVES = 30.0


def cached_states(encoder: TextEncoder, exchanges: Sequence[Exchange], cache: Path | None) -> Tensor:
    """[len(exchanges), dimension]. Each distinct text is encoded once, and an interruption loses none."""
    keys = [hashlib.sha256(json.dumps(exchange).encode()).hexdigest()[:32] for exchange in exchanges]
    folder = None if cache is None else _encoder_folder(cache, encoder)
    known = {} if folder is None else _read(folder)
    # In the order of their hashes, so that no batch depends on where a text stood in the file.
    missing = sorted(
        {key: text for key, text in zip(keys, exchanges, strict=True) if key not in known}.items()
    )
    unsaved: dict[str, Tensor] = {}
    last_save = time.monotonic()
    try:
        for rows, states in encoder.batches([text for _, text in missing], progress=True, fixed_shapes=True):
            fresh = {missing[row][0]: state for row, state in zip(rows, states, strict=True)}
            known |= fresh
            unsaved |= fresh
            if time.monotonic() - last_save > _SECONDS_BETWEEN_SAVES:
                _write(folder, unsaved)
                unsaved, last_save = {}, time.monotonic()
    finally:
        _write(folder, unsaved)
    return torch.stack([known[key] for key in keys])


def _encoder_folder(cache: Path, encoder: TextEncoder) -> Path:
    precision = str(encoder.compute.dtype).removeprefix("torch.")
    folder = cache / f"{encoder.fingerprint}-layer{encoder.layer}-{encoder.max_tokens}-{precision}"
    with explained_write_errors(folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def _read(folder: Path) -> dict[str, Tensor]:
    known: dict[str, Tensor] = {}
    for path in sorted(folder.glob("*.safetensors")):
        try:
            stored, meta = tensors.decode(path.read_bytes())
            if meta["checksum"] != _checksum(stored["states"]):
                raise ValueError("wrong checksum")
            known.update(zip(meta["keys"], stored["states"], strict=True))
        except (OSError, ValueError, KeyError):
            warn(f"The cached features in {path} are damaged, so they are computed again. It can be deleted.")
    return known


def _write(folder: Path | None, states: dict[str, Tensor]) -> None:
    if folder is not None and states:
        stacked = torch.stack(list(states.values()))
        data = tensors.encode({"states": stacked}, {"keys": list(states), "checksum": _checksum(stacked)})
        write_atomically(folder / f"{secrets.token_hex(8)}.safetensors", data)


def _checksum(states: Tensor) -> str:
    return hashlib.sha256(states.numpy().tobytes()).hexdigest()
