"""The behaviour prior: a clone of the policy that made the data."""

import torch
from torch import Tensor, nn

from pdmbrl.models.mlp import EnsembleMLP

_HUBER_WIDTH = 0.03


class BehaviourPrior(nn.Module):
    whitening: Tensor

    def __init__(self, network: EnsembleMLP) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("whitening", torch.eye(network.sizes[0]))

    def forward(self, states: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """Standardised states [rows, obs] -> actions in [-1, 1], [rows, act]."""
        actions: Tensor = self.network(states @ self.whitening, dtype)[0]
        return actions.clamp(-1, 1)


def cloning_gradient(outputs: Tensor, actions: Tensor) -> Tensor:
    """Of a Huber loss with a narrow quadratic part, for outputs [1, units, rows, act].

    That aims near the median action, which, unlike the mean, clipping at the bounds does not drag inward.
    """
    return outputs.sub_(actions).clamp_(-_HUBER_WIDTH, _HUBER_WIDTH)
