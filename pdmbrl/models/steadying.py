"""A small correction to the behaviour prior, toward the logged actions that put off a fall."""

import torch
from torch import Tensor, nn

from pdmbrl.nets.mlp import EnsembleMLP

# In half-ranges of an action.
LARGEST_REACH = 0.125


class Steadying(nn.Module):
    """`network` is an actor as `Policy` takes it, whose residual action is at most `reach` half-ranges."""

    reach: Tensor

    def __init__(self, network: EnsembleMLP, reach: float = 0.0) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("reach", torch.tensor(reach))
