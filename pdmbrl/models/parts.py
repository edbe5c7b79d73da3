"""What a stage releases: named tensors and JSON. A world model's file is the parts of all of its stages."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from pdmbrl.common.state import prefixed, section
from pdmbrl.runs.limits import MAX_PARTS, MAX_TENSORS

_PART_NAME, _TENSOR_NAME = re.compile(r"[a-z][a-z0-9_]{0,63}"), re.compile(r"[\w.]{1,255}", re.ASCII)


@dataclass(frozen=True, eq=False)
class Part:
    """Everything in it is public or noised. An empty one says that its stage found nothing."""

    tensors: Mapping[str, Tensor] = field(default_factory=dict)
    values: Mapping[str, Any] = field(default_factory=dict)

    def tensor(self, name: str, *shape: int) -> Tensor:
        """Raises ValueError unless it has this `shape`, since the part may be a stranger's."""
        if name not in self.tensors or self.tensors[name].shape != shape:
            raise ValueError(f"it holds no tensor {name} of shape {list(shape)}")
        return self.tensors[name]


def flattened(parts: Mapping[str, Part]) -> tuple[dict[str, Tensor], dict[str, dict[str, Any]]]:
    """All the tensors, each named after its part, and the values of each part."""
    tensors: dict[str, Tensor] = {}
    for name, part in parts.items():
        tensors |= prefixed(name, part.tensors)
    return tensors, {name: dict(part.values) for name, part in parts.items()}


def unflattened(tensors: Mapping[str, Tensor], values: Any) -> dict[str, Part]:
    """The inverse of `flattened`. Raises ValueError for anything that it could not have made."""
    if not isinstance(values, dict) or not all(isinstance(own, dict) for own in values.values()):
        raise ValueError("it does not describe its parts")
    if len(values) > MAX_PARTS or len(tensors) > MAX_TENSORS:
        raise ValueError(f"it has more than the limit of {MAX_PARTS:,} parts or of {MAX_TENSORS:,} tensors")
    if not all(map(_PART_NAME.fullmatch, values)):
        raise ValueError("a part's name is not a short word")
    json.dumps(values, allow_nan=False)  # Raises ValueError for a number that is not finite.
    for name, tensor in tensors.items():
        if not _TENSOR_NAME.fullmatch(name) or "." not in name or name.partition(".")[0] not in values:
            raise ValueError(f"the tensor {name} is not described")
        if tensor.dtype != torch.float32:
            raise ValueError(f"{name} is {tensor.dtype}, and not {torch.float32}")
    return {name: Part(section(name, tensors), own) for name, own in values.items()}
