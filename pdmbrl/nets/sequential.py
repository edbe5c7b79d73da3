"""A user's `nn.Sequential` of common layers, in a form that a release can hold as data."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pdmbrl.common.errors import UserError

# Each kind of layer, with the attributes that rebuild it. Whether it has a bias is added where that applies.
LAYERS: dict[str, tuple[str, ...]] = {
    "Linear": ("in_features", "out_features"),
    "LayerNorm": ("normalized_shape", "eps", "elementwise_affine"),
    "ELU": ("alpha",),
    "GELU": ("approximate",),
    "LeakyReLU": ("negative_slope",),
    **dict.fromkeys(("Identity", "Mish", "ReLU", "SiLU", "Sigmoid", "Tanh"), ()),
}


class SequentialNetwork(nn.Module):
    """Called like an `EnsembleMLP` of one member. It shares its parameters with `module`."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.layers = nn.Sequential(*_leaves(module))

    @classmethod
    def rebuild(cls, layers: Sequence[dict[str, Any]]) -> "SequentialNetwork":
        """From the `layers` of a `description`, ready for its weights to be loaded."""
        built = []
        for layer in layers:
            arguments = dict(layer)
            if (kind := arguments.pop("kind")) not in LAYERS or not set(arguments) <= {"bias", *LAYERS[kind]}:
                raise ValueError(f"there is no such layer as {kind!r}")
            built.append(getattr(nn, kind)(**arguments))
        return cls(nn.Sequential(*built))

    def description(self) -> dict[str, Any]:
        layers = []
        for layer in self.layers:
            kind = type(layer).__name__
            bias = {"bias": layer.bias is not None} if hasattr(layer, "bias") else {}
            # As JSON holds them, also where they were given as NumPy numbers.
            arguments = {name: np.asarray(getattr(layer, name)).tolist() for name in LAYERS[kind]}
            layers.append({"kind": kind, **arguments, **bias})
        return {"layers": layers}

    def forward(self, inputs: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """[rows, in] -> [1, rows, out]"""
        outputs: Tensor = self.layers(inputs.clone())  # A first layer may work in place.
        return outputs[None]


def _leaves(module: nn.Module) -> Iterator[nn.Module]:
    kind = type(module).__name__
    if type(module) is nn.Sequential:
        for part in module:
            yield from _leaves(part)
    elif kind in LAYERS and type(module) is getattr(nn, kind):
        yield module
    else:
        raise UserError(
            f"A release holds its actor as data, and cannot hold a {kind}. Build the actor as an "
            f"nn.Sequential of these layers: {', '.join(LAYERS)}."
        )
