"""A dense network under gradient descent."""

import torch
from torch import Tensor

from pdmbrl.common.state import prefixed
from pdmbrl.nets.adam import Adam
from pdmbrl.nets.mlp import EnsembleMLP, Pass


class Descent:
    """A network with its optimiser, and the views that would cost time to make anew at every step."""

    def __init__(self, network: EnsembleMLP, dtype: torch.dtype) -> None:
        self.network, self._dtype = network, dtype
        self._layers = network.layers(network.weights)
        self._gradient = torch.zeros_like(network.weights)
        self._gradient_layers = network.layers(self._gradient)
        self.adam = Adam(network.weights)

    def state(self, name: str) -> dict[str, Tensor]:
        return {name: self.network.weights, **prefixed(f"{name}_adam", self.adam.state)}

    def run(self, inputs: Tensor, taped: bool = True) -> Pass:
        return self.network.run(self._layers, inputs, self._dtype, taped)

    def descend(self, forward: Pass, output_gradient: Tensor, rate: float) -> None:
        forward.weight_gradient(output_gradient, self._gradient_layers)
        self.adam.step(self._gradient, rate)
