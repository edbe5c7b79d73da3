"""Maps between the task's units and the networks' units."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

# In spreads from the centre. Keeps outliers in the data, and rollouts that drift, in a trainable range.
LIMIT = 12.0


class Scaler(nn.Module):
    centre: Tensor
    scale: Tensor

    def __init__(self, centre: ArrayLike, scale: ArrayLike) -> None:
        super().__init__()
        self.register_buffer("centre", torch.tensor(np.asarray(centre), dtype=torch.float32))
        self.register_buffer("scale", torch.tensor(np.asarray(scale), dtype=torch.float32))

    @classmethod
    def identity(cls, size: int) -> "Scaler":
        return cls(np.zeros(size), np.ones(size))

    def set(self, centre: ArrayLike, scale: ArrayLike) -> None:
        self.centre.copy_(torch.tensor(np.asarray(centre)))
        self.scale.copy_(torch.tensor(np.asarray(scale)))

    def forward(self, values: Tensor) -> Tensor:
        """[..., size] in the task's units -> standardised."""
        return ((values - self.centre) / self.scale).clamp(-LIMIT, LIMIT)

    def restore(self, standardised: Tensor) -> Tensor:
        return self.centre + self.scale * standardised

    def bounded(self, values: Tensor) -> Tensor:
        """`values` in the task's units, held within the limit."""
        return values.clamp(self.centre - LIMIT * self.scale, self.centre + LIMIT * self.scale)


class ActionBox(nn.Module):
    """The task's action bounds, which the networks see as -1 and 1."""

    low: Tensor
    high: Tensor

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        super().__init__()
        self.register_buffer("low", torch.tensor(np.asarray(low), dtype=torch.float32))
        self.register_buffer("high", torch.tensor(np.asarray(high), dtype=torch.float32))

    def forward(self, actions: Tensor) -> Tensor:
        return (2 * (actions - self.low) / (self.high - self.low).clamp(min=1e-12) - 1).clamp(-1, 1)

    def choices(self, actions: Tensor) -> Tensor:
        """The choices that `restore` turns into `actions`."""
        return self.forward(actions)

    def restore(self, choices: Tensor) -> Tensor:
        return (self.low + (choices + 1) * (self.high - self.low) / 2).clamp(self.low, self.high)

    def corrected(self, prior: Tensor, residual: Tensor) -> Tensor:
        """The `prior`'s choices, with a residual action."""
        return prior + residual

    def noised(self, prior: Tensor, levels: Tensor, generator: torch.Generator | None) -> Tensor:
        """The `prior`'s choices [rows, choice_dim], with noise of `levels` [rows, 1] half-ranges."""
        return prior + levels * torch.randn(prior.shape, generator=generator, device=prior.device)


def whitening(correlation: np.ndarray, floor: float) -> Tensor:
    """The symmetric matrix that decorrelates inputs, treating eigenvalues under `floor` as that large."""
    values, vectors = np.linalg.eigh(correlation)
    return torch.tensor((vectors / np.sqrt(np.maximum(values, 0) + floor)) @ vectors.T, dtype=torch.float32)
