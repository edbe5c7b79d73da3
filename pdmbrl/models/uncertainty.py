"""Measures of a world model's uncertainty: means and deviations [members, rows, targets] -> [rows]."""

from collections.abc import Callable

import torch
from torch import Tensor

_AT_ONCE = 8


def pairwise(means: Tensor, deviations: Tensor) -> Tensor:
    """The largest distance between two members' means."""
    # A few members at a time, so that memory grows with their number and not with its square.
    largest = [(some[:, None] - means).square_().sum(-1).amax((0, 1)) for some in means.split(_AT_ONCE)]
    return torch.stack(largest).amax(0).sqrt_()


def covariance(means: Tensor, deviations: Tensor) -> Tensor:
    """The largest Frobenius norm of a member's covariance."""
    return deviations.pow(4).sum(-1).amax(0).sqrt_()


def sigma(means: Tensor, deviations: Tensor) -> Tensor:
    """The largest norm of a member's deviations, as MOPO uses."""
    return deviations.square().sum(-1).amax(0).sqrt_()


def deviation(means: Tensor, deviations: Tensor) -> Tensor:
    """The norm of the means' standard deviation across members."""
    return torch.sqrt((means - means.mean(0)).square_().sum(-1).mean(0))


UNCERTAINTIES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    measure.__name__: measure for measure in (pairwise, covariance, sigma, deviation)
}
