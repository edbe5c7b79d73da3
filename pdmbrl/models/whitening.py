"""Decorrelating a network's inputs, or the first of them where they are many."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from pdmbrl.config.limits import MOST_CORRELATED


class Whitened(nn.Module):
    """`whitening` [k, k] multiplies the first k of its network's inputs. The others pass as they are."""

    whitening: Tensor

    def __init__(self, inputs: int) -> None:
        super().__init__()
        size = whitened_count(inputs)
        # On the meta device, torch.eye takes a second to import the compiler.
        self.register_buffer("whitening", torch.zeros(size, size).fill_diagonal_(1))
        self.register_load_state_dict_pre_hook(_take_stored_size)  # type: ignore[no-untyped-call]

    def whitened(self, inputs: Tensor) -> Tensor:
        """[..., inputs] -> [..., inputs]"""
        size = len(self.whitening)
        if size == inputs.shape[-1]:
            return inputs @ self.whitening
        return torch.cat([inputs[..., :size] @ self.whitening, inputs[..., size:]], -1) if size else inputs


def whitened_count(*choices: int) -> int:
    """The first of these numbers of inputs whose correlations are few enough to be measured, or else 0."""
    return next((count for count in choices if count <= MOST_CORRELATED), 0)


def _take_stored_size(module: Whitened, stored: Mapping[str, Tensor], prefix: str, *_: object) -> None:
    if (matrix := stored.get(f"{prefix}whitening")) is not None:
        module.whitening = module.whitening.new_empty(matrix.shape)
