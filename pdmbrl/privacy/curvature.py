"""Coordinates in which a network's gradients are about equally large in every direction.

Clipping and noise treat all directions alike, so in the weights' own coordinates the few steep ones take
the whole norm and noise drowns the rest. The Kronecker factors used here (K-FAC) come from the noised
weights and from made-up inputs, never from records, so they cost no privacy.
"""

import torch
from torch import Tensor

from pdmbrl.privacy.clipping import Layer
from pdmbrl.privacy.updates import Network, Probes

_PROBES = 1024
# Added to each factor's eigenvalues, relative to their mean.
_INPUT_DAMPING, _OUTPUT_DAMPING = 0.03, 0.5
# Probes that resemble the records show which directions are truly faint, so those can be lifted further.
_CLOSE_INPUT_DAMPING, _CLOSE_OUTPUT_DAMPING = 0.003, 0.1


def inverse_roots(network: Network, seed: int, probes: Probes | None = None) -> list[Layer]:
    """Per layer, symmetric [members, in + 1, in + 1] and [members, out, out] that whiten a gradient.

    They go to its left and right, with the bias as the last row. Without `probes`, the inputs are Gaussian.
    """
    generator = torch.Generator().manual_seed(seed)
    inputs = torch.randn(_PROBES, network.sizes[0], generator=generator)
    errors = torch.randn(network.members, _PROBES, network.sizes[-1], generator=generator)
    device = network.weights.device
    inputs, dampings = inputs.to(device), (_INPUT_DAMPING, _OUTPUT_DAMPING)
    if probes is not None:
        inputs, dampings = probes(_PROBES, seed), (_CLOSE_INPUT_DAMPING, _CLOSE_OUTPUT_DAMPING)
    roots: list[Layer] = []
    for below, above in network.signals(inputs, errors.to(device) / network.sizes[-1] ** 0.5):
        below = torch.cat([below, torch.ones_like(below[..., :1])], -1)
        roots.append((_inverse_root(below, dampings[0]), _inverse_root(above, dampings[1])))
    return roots


def _inverse_root(samples: Tensor, damping: float) -> Tensor:
    values, vectors = torch.linalg.eigh((samples.mT @ samples).double() / samples.shape[1])
    values = values.clamp(min=0) + damping * values.mean(1, keepdim=True) + 1e-12
    root: Tensor = (vectors * values[:, None].rsqrt()) @ vectors.mT
    return root.float()


def to_weights(layers: list[Layer], roots: list[Layer]) -> None:
    """Turn a step in the whitened coordinates into one on the weights, in place."""
    for (weight, bias), (left, right) in zip(layers, roots, strict=True):
        step = left @ torch.cat([weight, bias], 1) @ right
        weight.copy_(step[:, :-1])
        bias.copy_(step[:, -1:])
