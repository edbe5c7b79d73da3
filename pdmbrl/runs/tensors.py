"""Tensors with JSON metadata, as safetensors bytes."""

import json
from collections.abc import Mapping
from typing import Any

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

Tensors = dict[str, Tensor]
Meta = dict[str, Any]

_META_KEY = "pdmbrl"
_HEADER_LENGTH_BYTES = 8


def encode(tensors: Mapping[str, Tensor], meta: Mapping[str, Any]) -> bytes:
    # Copies, because safetensors refuses views that share memory.
    copies = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    return safetensors.torch.save(copies, metadata={_META_KEY: json.dumps(dict(meta))})


def decode(data: bytes) -> tuple[Tensors, Meta]:
    """The inverse of `encode`. Raises ValueError for anything else."""
    try:
        tensors = safetensors.torch.load(data)
        header_end = _HEADER_LENGTH_BYTES + int.from_bytes(data[:_HEADER_LENGTH_BYTES], "little")
        header = json.loads(data[_HEADER_LENGTH_BYTES:header_end])
        return tensors, json.loads(header["__metadata__"][_META_KEY])
    except (SafetensorError, KeyError) as error:
        raise ValueError("not a tensor file written by pdmbrl") from error
