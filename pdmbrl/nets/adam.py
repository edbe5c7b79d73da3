"""PyTorch's fused AdamW on one flat tensor, with a state that a checkpoint can hold."""

import torch
from torch import Tensor
from torch.optim.adamw import adamw


class Adam:
    """Updates `weights` in place. The functional form spares the seconds that `torch.optim.AdamW` imports."""

    def __init__(self, weights: Tensor, betas: tuple[float, float] = (0.9, 0.999)) -> None:
        self.weights = weights
        self.betas = betas
        self.state = {
            "mean": torch.zeros_like(weights),
            "square": torch.zeros_like(weights),
            "steps": weights.new_zeros(()),
        }

    def step(self, gradient: Tensor, learning_rate: float, weight_decay: float = 0.0) -> None:
        adamw(
            [self.weights],
            [gradient],
            [self.state["mean"]],
            [self.state["square"]],
            [],
            [self.state["steps"]],
            fused=True,
            lr=learning_rate,
            beta1=self.betas[0],
            beta2=self.betas[1],
            weight_decay=weight_decay,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )
