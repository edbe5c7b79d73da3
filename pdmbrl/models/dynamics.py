"""The Gaussian ensemble over (change of state, reward), and its losses."""

import math

import torch
from torch import Tensor

from pdmbrl.models.whitening import Whitened
from pdmbrl.nets.mlp import EnsembleMLP
from pdmbrl.nets.modules import EnsembleModule

_LOG_VARIANCE_FLOOR, _LOG_VARIANCE_SPAN = -12.0, 14.0
# Starts the variance near that of the standardised targets.
_LOG_VARIANCE_SHIFT = 1.5
# The variance is learned on the side: it should take little of a clipped update from the mean.
_VARIANCE_WEIGHT = 0.1
# In spreads of a target. Below it, a target that is fitted well gives way to the others.
_LEAST_DEVIATION = 0.1
# In the model's own deviations. A return adds up the rewards' means, so rare large ones count nearly in full.
_HUBER_WIDTH, _REWARD_HUBER_WIDTH = 2.5, 12.0


class Dynamics(Whitened):
    """Each member's outputs are the means of the standardised targets, then their raw log-variances.

    Any further outputs are for `models.categories`.
    """

    def __init__(self, network: EnsembleMLP | EnsembleModule) -> None:
        super().__init__(network.sizes[0])
        self.network = network
        # The members form this many groups, each of which could stand for the whole ensemble.
        self.draws = 1

    def inputs(self, states: Tensor, unit_actions: Tensor) -> Tensor:
        return self.whitened(torch.cat([states, unit_actions], -1))

    def forward(
        self, states: Tensor, unit_actions: Tensor, dtype: torch.dtype | None, draw: int | None = None
    ) -> tuple[Tensor, Tensor]:
        """[rows, obs] and [rows, act] -> means and deviations, each [members, rows, targets].

        With a `draw`, only that group of members is asked.
        """
        return gaussians(self.outputs(states, unit_actions, dtype, draw))

    def outputs(
        self, states: Tensor, unit_actions: Tensor, dtype: torch.dtype | None, draw: int | None = None
    ) -> Tensor:
        network, inputs = self.network, self.inputs(states, unit_actions)
        if draw is None or self.draws == 1:
            outputs: Tensor = network(inputs, dtype)
        else:
            assert isinstance(network, EnsembleMLP)
            groups = [[part.chunk(self.draws) for part in layer] for layer in network.layers(network.weights)]
            layers = [tuple(parts[draw % self.draws] for parts in layer) for layer in groups]
            outputs = network.run(layers, inputs, dtype or torch.float32, taped=False).outputs
        return outputs


def gaussians(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """[..., 2 * targets] -> means and deviations."""
    means, raw = outputs.chunk(2, -1)
    return means, _exp(0.5 * log_variance(raw))


def log_variance(raw: Tensor) -> Tensor:
    """Softly bounded."""
    return _LOG_VARIANCE_FLOOR + _LOG_VARIANCE_SPAN * torch.sigmoid(raw + _LOG_VARIANCE_SHIFT)


def likelihood_gradient(outputs: Tensor, targets: Tensor) -> Tensor:
    """Of the Gaussian negative log-likelihood, averaged over targets, written over `outputs`.

    outputs: [..., 2 * targets]. targets: [..., targets].
    """
    means, raw = outputs.chunk(2, -1)
    position = torch.sigmoid(raw + _LOG_VARIANCE_SHIFT)
    precision = _exp((position * -_LOG_VARIANCE_SPAN).sub_(_LOG_VARIANCE_FLOOR))
    misfit = means.sub_(targets).square().mul_(precision).sub_(1)
    torch.mul(misfit, position.addcmul_(position, position, value=-1), out=raw).mul_(
        -0.5 * _LOG_VARIANCE_SPAN
    )
    means.mul_(precision)
    return outputs.div_(targets.shape[-1])


def huber_gradient(outputs: Tensor, targets: Tensor, ends_in_reward: bool = False) -> Tensor:
    """As `likelihood_gradient`, of a Huber loss on each error over the deviation that the model predicts.

    So the loss is narrow where steps are certain, and fits their mean where they are random. Under clipping
    the likelihood fits means badly, since its easiest targets take most of the norm. Here all have about the
    same part of a norm of one, but for a reward, which has more. The variances follow by small bounded steps.
    """
    (means, raw), size = outputs.chunk(2, -1), targets.shape[-1]
    errors, deviations = means.sub_(targets), _exp(0.5 * log_variance(raw))
    torch.div(errors, deviations, out=raw).square_().clamp_(max=9.0).sub_(1).mul_(-_VARIANCE_WEIGHT)
    errors.div_(deviations.clamp_(max=1.0).add_(_LEAST_DEVIATION))
    errors[..., : size - ends_in_reward].clamp_(-_HUBER_WIDTH, _HUBER_WIDTH)
    if ends_in_reward:
        errors[..., -1].mul_(size**0.25).clamp_(-_REWARD_HUBER_WIDTH, _REWARD_HUBER_WIDTH)
    return outputs.div_(math.sqrt(size))


def _exp(values: Tensor) -> Tensor:
    """In place. PyTorch's exp2 is several times quicker than its exp on some processors."""
    return values.mul_(math.log2(math.e)).exp2_()
