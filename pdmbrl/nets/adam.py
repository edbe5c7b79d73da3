"""Adam on one flat tensor, in a single fused kernel."""

import torch
from torch import Tensor


class Adam:
    """Updates `weights` in place. On small networks torch.optim's bookkeeping costs more than the step."""

    def __init__(self, weights: Tensor, betas: tuple[float, float] = (0.9, 0.999)) -> None:
        self.weights = weights
        self.betas = betas
        self.state = {
            "mean": torch.zeros_like(weights),
            "square": torch.zeros_like(weights),
            "steps": weights.new_zeros(()),
        }

    def step(self, gradient: Tensor, learning_rate: float, weight_decay: float = 0.0) -> None:
        self.state["steps"].add_(1)
        torch._fused_adamw_(
            [self.weights],
            [gradient],
            [self.state["mean"]],
            [self.state["square"]],
            [],
            [self.state["steps"]],
            lr=learning_rate,
            beta1=self.betas[0],
            beta2=self.betas[1],
            weight_decay=weight_decay,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )
