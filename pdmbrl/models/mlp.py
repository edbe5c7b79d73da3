"""An ensemble of dense networks in one flat tensor, with an explicit backward pass.

Autograd cannot hand out a gradient per trajectory, and on networks this small its bookkeeping costs as
much as the products. So the hot loops call `run` and `backward`, which tests hold to autograd's result.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

Layer = tuple[Tensor, Tensor]


class Tape(NamedTuple):
    """What `backward` needs: each layer's inputs, and each hidden layer's values before its activation."""

    inputs: list[Tensor]
    raw: list[Tensor]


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
        self._lengths = [
            members * length for inputs, outputs in pairwise(sizes) for length in (inputs * outputs, outputs)
        ]
        self.register_buffer("weights", torch.zeros(sum(self._lengths)))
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
        parts = flat.split_with_sizes(self._lengths)
        return [
            (weight.view(self.members, -1, width), bias.view(self.members, 1, width))
            for weight, bias, width in zip(parts[::2], parts[1::2], self.sizes[1:], strict=True)
        ]

    def forward(self, inputs: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        """[rows, in] or [members, rows, in] -> float32 [members, rows, out], with products in `dtype`."""
        return self.run(self.layers(self.weights.to(dtype)), inputs)[0].float()

    def run(self, layers: Sequence[Layer], inputs: Tensor) -> tuple[Tensor, Tape]:
        """As `forward`, with the given `layers`, each in its own precision, keeping the tape."""
        tape = Tape([], [])
        values = inputs.to(layers[0][0].dtype).expand(layers[0][0].shape[0], -1, -1)
        for index, (weight, bias) in enumerate(layers):
            if index:
                tape.raw.append(values)
                values = values.relu_() if self.activation == "relu" else nn.functional.silu(values)
            if values.dtype != weight.dtype:
                values = values.to(weight.dtype)
            tape.inputs.append(values)
            values = torch.bmm(values, weight).add_(bias)
        return values, tape

    def backward(
        self, layers: Sequence[Layer], tape: Tape, gradient: Tensor
    ) -> Iterator[tuple[int, Tensor, Tensor]]:
        """From the last layer down: its index, its inputs [members, rows, in] and output gradient [.., out].

        A layer's weights have been used by the time it is yielded, so the caller may step them.
        """
        for index in range(len(layers) - 1, 0, -1):
            below = torch.bmm(gradient, layers[index][0].mT).to(tape.raw[index - 1].dtype)
            yield index, tape.inputs[index], gradient
            if self.activation == "relu":
                gradient = torch.ops.aten.threshold_backward.grad_input(
                    below, tape.raw[index - 1], 0, grad_input=below
                )
            else:
                gradient = torch.ops.aten.silu_backward.grad_input(
                    below, tape.raw[index - 1], grad_input=below
                )
        yield 0, tape.inputs[0], gradient

    def weight_gradient(
        self, layers: Sequence[Layer], tape: Tape, gradient: Tensor, out: Sequence[Layer]
    ) -> None:
        """Write the gradient, summed over rows, into `out`, which is laid out as `layers`."""
        for index, inputs, output_gradient in self.backward(layers, tape, gradient):
            out[index][0].copy_(torch.bmm(inputs.mT, output_gradient))
            out[index][1].copy_(output_gradient.sum(1, keepdim=True))
