"""Checks of stored tensors. Each raises ValueError with the cause."""

from collections.abc import Callable, Mapping
from typing import Any, cast

import torch
from torch import Tensor, nn

from pdmbrl.nets.mlp import EnsembleMLP

# Hidden layers start random, so training never leaves this many zeros in a row.
_ZERO_RUN = 8


def check_tensors(tensors: Mapping[str, Tensor], build: Callable[[], nn.Module]) -> None:
    """They must be those of the model that `build` makes, in float32, with values that it can work with."""
    try:
        with torch.device("meta"):  # Nothing is allocated.
            model = build()
    except (AssertionError, KeyError, OverflowError, RuntimeError, TypeError) as error:
        raise ValueError(f"its layers do not fit together: {error}") from error
    shapes = {name: tuple(tensor.shape) for name, tensor in model.state_dict().items()}
    if odd := sorted(tensors.keys() ^ shapes.keys()):
        raise ValueError(f"the tensor {odd[0]} is {'missing' if odd[0] in shapes else 'not described'}")
    for name, tensor in tensors.items():
        (part, _, role), shape = name.rpartition("."), shapes[name]
        if role == "whitening" and not shape[0] and tensor.ndim:  # Of the first inputs, where they are many.
            shape = (min(len(tensor), cast(Any, model.get_submodule(part)).network.sizes[0]),) * 2
        if tensor.dtype != torch.float32 or tensor.shape != shape:
            raise ValueError(
                f"{name} is {tensor.dtype} {list(tensor.shape)}, and not {torch.float32} {list(shape)}"
            )
    check_values(tensors)


def check_values(tensors: Mapping[str, Tensor]) -> None:
    """They must be finite, with positive scales and with bounds in order."""
    for name, tensor in tensors.items():
        role = name.rpartition(".")[2]
        # The constants of a user's own network may hold infinities, as an attention mask does.
        if tensor.isnan().any() or (role != "constants" and tensor.isinf().any()):
            raise ValueError(f"{name} holds values that are not finite")
        if role in ("scale", "whitening") and (tensor.diag() if tensor.ndim == 2 else tensor).le(0).any():
            raise ValueError(f"{name} holds a scale that is not positive")
    for box in ("actions", "state_space"):
        low, high = tensors.get(f"{box}.low"), tensors.get(f"{box}.high")
        if low is not None and high is not None and low.shape == high.shape and (low > high).any():
            raise ValueError(f"{box}.low is above {box}.high")


def check_not_zeroed(model: nn.Module) -> None:
    """For a release without checksums: look for the stretches of zeros that a broken copy leaves."""
    for name, network in model.named_modules():
        if not isinstance(network, EnsembleMLP) or len(network.sizes) == 2:
            continue
        for weights, _ in network.layers(network.weights):
            if weights.numel() >= _ZERO_RUN and weights.flatten().eq(0).unfold(0, _ZERO_RUN, 1).all(1).any():
                raise ValueError(f"a stretch of the weights in {name} is zeroed")
