"""The clone of the policy that made the data."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pdmbrl.models.whitening import Whitened
from pdmbrl.nets.mlp import EnsembleMLP

_HUBER_WIDTH = 0.1
# Of a row whose likeliest action is certain, where one with two equally likely actions has 1.
_LEAST_WEIGHT = 0.03


class BehaviourPrior(Whitened):
    def __init__(self, network: EnsembleMLP, groups: Sequence[int] = ()) -> None:
        """`groups` are the sizes of the groups of discrete actions."""
        super().__init__(network.sizes[0])
        self.network, self._sizes = network, [network.sizes[-1] - sum(groups), *groups]

    def forward(self, states: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """Encoded states [rows, in] -> choices [rows, choice_dim], whose scores are log-chances."""
        outputs: Tensor = self.network(self.whitened(states), dtype)[0]
        if len(self._sizes) == 1:
            return torch.tanh(outputs)
        units, *groups = outputs.split(self._sizes, -1)
        return torch.cat([torch.tanh(units), *(logits.log_softmax(-1) for logits in groups)], -1)

    def gradient(self, outputs: Tensor, choices: Tensor) -> Tensor:
        """Of the cloning loss, written over `outputs`. For discrete actions, a weighted cross-entropy."""
        (units, *groups), (wanted, *taken) = (part.split(self._sizes, -1) for part in (outputs, choices))
        cloning_gradient(units, wanted)
        for logits, scores in zip(groups, taken, strict=True):
            chances = logits.softmax(-1)
            weights = 2 * _HUBER_WIDTH * _closeness(chances)
            logits.copy_(chances.sub_((scores > 0).float()).mul_(weights))
        return outputs


def _closeness(chances: Tensor) -> Tensor:
    """[..., rows, actions] -> weights [..., rows, 1], with a mean of 1 over each unit's rows.

    A clone acts by its likeliest action, so what counts is where that changes. No weight depends on
    its row's action, so the best fit is still the logged chances.
    """
    likeliest = chances.topk(min(2, chances.shape[-1]), -1).values
    weights = _LEAST_WEIGHT + (likeliest[..., -1:] / likeliest[..., :1]).square()
    return weights / weights.mean(-2, keepdim=True)


def cloning_gradient(outputs: Tensor, actions: Tensor) -> Tensor:
    """Of a weighted Huber loss with a narrow quadratic part, for outputs [1, units, rows, act].

    That aims near the median action, which, unlike the mean, clipping at the bounds does not drag inward.
    The weights leave only the root of tanh's slope, so that an output stuck at the wrong bound can return.
    """
    # tanh by way of the sigmoid, which is several times quicker on some processors.
    squashed = outputs.mul_(2).sigmoid_().mul_(2).sub_(1)
    slope_roots = squashed.square().neg_().add_(1.02).sqrt_()
    return squashed.sub_(actions).clamp_(-_HUBER_WIDTH, _HUBER_WIDTH).mul_(slope_roots)
