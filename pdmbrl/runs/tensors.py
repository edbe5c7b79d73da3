"""Tensors with JSON metadata, as safetensors bytes."""

from __future__ import annotations

import io
import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, BinaryIO

from safetensors import SafetensorError

from pdmbrl.runs.files import parse_json
from pdmbrl.runs.limits import MAX_TEXT_BYTES

# Opening a run's folder does not wait for torch.
if TYPE_CHECKING:
    from torch import Tensor

Tensors = dict[str, "Tensor"]
Meta = dict[str, Any]

_META_KEY = "pdmbrl"
_HEADER_LENGTH_BYTES = 8
_FOREIGN = "not a tensor file written by pdmbrl"


def encode(tensors: Mapping[str, Tensor], meta: Mapping[str, Any]) -> bytes:
    import safetensors.torch

    # Copies, because safetensors refuses views that share memory.
    copies = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    return safetensors.torch.save(copies, metadata={_META_KEY: json.dumps(dict(meta))})


def decode(data: bytes) -> tuple[Tensors, Meta]:
    """The inverse of `encode`. Raises ValueError for anything else."""
    import safetensors.torch

    stored = read_header(io.BytesIO(data)).get("__metadata__")
    try:
        tensors, meta = safetensors.torch.load(data), parse_json(stored[_META_KEY] if stored else "null")
    except (SafetensorError, KeyError, RuntimeError, TypeError) as error:
        raise ValueError(_FOREIGN) from error
    if not isinstance(meta, dict):
        raise ValueError(_FOREIGN)
    return tensors, meta


def read_header(file: BinaryIO) -> dict[str, Any]:
    """Raises ValueError unless the file is as long as its header says. No tensor is read."""
    length = int.from_bytes(file.read(_HEADER_LENGTH_BYTES), "little")
    if not 0 < length <= MAX_TEXT_BYTES:
        raise ValueError(f"its header is empty, or past the limit of {MAX_TEXT_BYTES:,} bytes")
    header: dict[str, Any] = parse_json(file.read(length))
    try:
        ends = [entry["data_offsets"][1] for name, entry in header.items() if name != "__metadata__"]
        expected = _HEADER_LENGTH_BYTES + length + max(ends, default=0)
    except (AttributeError, LookupError, TypeError) as error:
        raise ValueError(_FOREIGN) from error
    if file.seek(0, io.SEEK_END) != expected:
        raise ValueError("it is not as long as its header says")
    return header
