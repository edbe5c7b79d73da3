"""An ensemble of dense networks in one flat tensor, with an explicit backward pass.

Autograd cannot hand out a gradient per trajectory, and on networks this small its bookkeeping costs as
much as the products. So the hot loops call `run`, whose gradients tests hold to autograd's.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from pdmbrl.nets.dense import build
from pdmbrl.nets.dense.native import NativePass
from pdmbrl.nets.dense.portable import Layer, PortablePass

Pass = NativePass | PortablePass


class EnsembleMLP(nn.Module):
    """`members` networks with layer widths `sizes`, inputs first, and "silu" or "relu" between layers."""

    weights: Tensor

    def __init__(
        self,
        members: int,
        sizes: Sequence[int],
        activation: str = "silu",
        generator: torch.Generator | None = None,
        output_gain: float = 1.0,
    ) -> None:
        """Weights start random with a CPU `generator`, and at zero without one, ready to be loaded."""
        super().__init__()
        self.members, self.sizes, self.activation = members, tuple(sizes), activation
        self.lengths = [
            members * length for inputs, outputs in pairwise(sizes) for length in (inputs * outputs, outputs)
        ]
        self.register_buffer("weights", torch.zeros(sum(self.lengths)))
        if generator is not None:
            layers = self.layers(self.weights)
            for weight, _ in layers:
                weight.normal_(0.0, 1 / math.sqrt(weight.shape[1]), generator=generator)
            layers[-1][0].mul_(output_gain)

    def description(self) -> dict[str, Any]:
        """The arguments that rebuild this network's shape."""
        return {"members": self.members, "sizes": list(self.sizes), "activation": self.activation}

    def layers(self, flat: Tensor) -> list[Layer]:
        """Views of `flat`, laid out as the weights: per layer, [members, in, out] and [members, 1, out]."""
        parts = flat.split_with_sizes(self.lengths)
        return [
            (weight.view(self.members, -1, width), bias.view(self.members, 1, width))
            for weight, bias, width in zip(parts[::2], parts[1::2], self.sizes[1:], strict=True)
        ]

    def stacked(self, versions: Tensor) -> "EnsembleMLP":
        """One ensemble of all members in `versions` [count, weights] of this one's weights."""
        stack = EnsembleMLP(self.members * len(versions), self.sizes, self.activation).to(versions.device)
        torch.cat([part.flatten() for part in versions.split_with_sizes(self.lengths, 1)], out=stack.weights)
        return stack

    def subset(self, members: Tensor) -> "EnsembleMLP":
        """An ensemble of the `members` [count] of this one."""
        kept = EnsembleMLP(len(members), self.sizes, self.activation).to(self.weights.device)
        torch.cat(
            [part[members].flatten() for layer in self.layers(self.weights) for part in layer],
            out=kept.weights,
        )
        return kept

    def resized(self, inputs: int, outputs: int) -> "EnsembleMLP":
        """A copy that has lost its last inputs or outputs, or has further ones with weights of zero."""
        copy = EnsembleMLP(self.members, (inputs, *self.sizes[1:-1], outputs), self.activation)
        copy.to(self.weights.device)
        for own, given in zip(copy.layers(copy.weights), self.layers(self.weights), strict=True):
            for part, values in zip(own, given, strict=True):
                rows, columns = map(min, part.shape[1:], values.shape[1:])
                part[:, :rows, :columns] = values[:, :rows, :columns]
        return copy

    def forward(self, inputs: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """[rows, in] or [members, rows, in] -> float32 [members, rows, out].

        With a `dtype` for the products, this takes the fastest path, which autograd and export cannot follow.
        """
        layers = self.layers(self.weights)
        if dtype is None:
            return PortablePass(layers, self.activation == "silu", inputs, torch.float32).outputs
        return self.run(layers, inputs, dtype, taped=False).outputs

    def signals(self, inputs: Tensor, gradient: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Each layer's inputs [members, rows, in] and, given the last one's `gradient`, its own [.., out]."""
        forward = PortablePass(self.layers(self.weights), self.activation == "silu", inputs, torch.float32)
        return [(below, above) for _, below, above in forward.backward(gradient)][::-1]

    def run(self, layers: Sequence[Layer], inputs: Tensor, dtype: torch.dtype, taped: bool = True) -> Pass:
        """A forward pass through `layers`, with products in `dtype`. If `taped`, it can give gradients."""
        silu = self.activation == "silu"
        if layers[0][0].is_cpu and (kernels := build.library()):
            return NativePass(kernels, layers, silu, inputs, dtype, taped)
        return PortablePass(layers, silu, inputs, dtype)
