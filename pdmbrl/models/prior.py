"""The behaviour prior: a clone of the policy that made the data."""

import torch
from torch import Tensor, nn

from pdmbrl.nets.mlp import EnsembleMLP

_HUBER_WIDTH = 0.1


class BehaviourPrior(nn.Module):
    whitening: Tensor

    def __init__(self, network: EnsembleMLP) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("whitening", torch.eye(network.sizes[0]))

    def forward(self, states: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """Standardised states [rows, obs] -> actions in [-1, 1], [rows, act]."""
        return torch.tanh(self.network(states @ self.whitening, dtype)[0])


def cloning_gradient(outputs: Tensor, actions: Tensor) -> Tensor:
    """Of a weighted Huber loss with a narrow quadratic part, for outputs [1, units, rows, act].

    That aims near the median action, which, unlike the mean, clipping at the bounds does not drag inward.
    The weights leave only the root of tanh's slope, so that an output stuck at the wrong bound can return.
    """
    # tanh by way of the sigmoid, which is several times quicker on some processors.
    squashed = outputs.mul_(2).sigmoid_().mul_(2).sub_(1)
    slope_roots = squashed.square().neg_().add_(1.02).sqrt_()
    return squashed.sub_(actions).clamp_(-_HUBER_WIDTH, _HUBER_WIDTH).mul_(slope_roots)
