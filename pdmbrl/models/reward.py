"""A reward learned from preferences, and the record of where its segments came from."""

from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from pdmbrl.common.errors import UserError
from pdmbrl.nets.mlp import EnsembleMLP

REWARD_FILE = "reward_model.safetensors"
# Standardised inputs stop here, so that a policy gains nothing by leaving the range that was labelled.
_INPUT_LIMIT = 10.0


@dataclass(frozen=True)
class RewardShape:
    """Everything about a reward model but its tensors. All of it is published.

    inputs: the length of what is scored: features, one-hot items, or an observation and an action.
    hidden: an MLP's widths; none for a linear reward, which with `quadratic` also sees each input's square.
    standardised: whether inputs are first centred, scaled and limited.
    """

    inputs: int
    hidden: list[int] = field(default_factory=list)
    quadratic: bool = False
    standardised: bool = False
    observation_dim: int | None = None
    items: list[str] | None = None
    encoder: dict[str, Any] | None = None
    provenance: dict[str, Any] = field(default_factory=lambda: {"source": "unknown"})


class RewardModel(nn.Module):
    """Comparisons fix a reward only up to a constant, and noise changes its scale: use its order."""

    centre: Tensor
    scale: Tensor

    def __init__(self, shape: RewardShape, generator: torch.Generator | None = None) -> None:
        super().__init__()
        self.shape = shape
        self.register_buffer("centre", torch.zeros(shape.inputs))
        self.register_buffer("scale", torch.ones(shape.inputs))
        sizes = (shape.inputs * (2 if shape.quadratic else 1), *shape.hidden, 1)
        self.network = EnsembleMLP(1, sizes, generator=generator if shape.hidden else None, output_gain=0.3)

    @property
    def weights(self) -> Tensor | None:
        """A linear reward's weights on its `features`, as a view; None for an MLP."""
        return None if self.shape.hidden else self.network.weights[:-1]

    def features(self, inputs: Tensor) -> Tensor:
        """[..., inputs] -> what the network sees."""
        if self.shape.standardised:
            inputs = ((inputs - self.centre) / self.scale).clamp(-_INPUT_LIMIT, _INPUT_LIMIT)
        return torch.cat([inputs, inputs**2], -1) if self.shape.quadratic else inputs

    def score(self, inputs: Tensor) -> Tensor:
        """[batch, inputs] -> rewards [batch]."""
        if inputs.ndim != 2 or inputs.shape[1] != self.shape.inputs:
            raise UserError(
                f"This reward takes rows of {self.shape.inputs} numbers, not shape {tuple(inputs.shape)}. "
                "Use a reward that was learned for the same features or environment."
            )
        rewards: Tensor = self.network(self.features(inputs.to(self.centre)))[0, :, 0]
        return rewards

    def forward(self, observations: Tensor, actions: Tensor) -> Tensor:
        """[batch, observation] and [batch, action], in the task's units -> rewards [batch]."""
        if self.shape.inputs == observations.shape[-1]:  # Its segments held no actions.
            return self.score(observations)
        return self.score(torch.cat([observations, actions], -1))

    def check_controls(self, observation_dim: int, action_dim: int) -> None:
        """Refuse, with the reason, unless this can be the reward of a task with these spaces."""
        shape = self.shape
        if shape.items is not None or shape.encoder is not None:
            raise UserError(
                f"The reward scores {'text' if shape.items is None else 'named items'}, not steps of a task. "
                "Learn one from labelled segments: see `pdmbrl queries --help`."
            )
        split_fits = shape.observation_dim in (None, observation_dim, shape.inputs)
        if shape.inputs not in (observation_dim, observation_dim + action_dim) or not split_fits:
            raise UserError(
                f"This reward takes {shape.inputs} numbers a step, but the task has {observation_dim} "
                f"observations and {action_dim} actions. Use a reward learned in the same environment."
            )

    def stored(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        return dict(self.state_dict()), asdict(self.shape)

    @classmethod
    def from_stored(cls, tensors: dict[str, Tensor], meta: dict[str, Any]) -> "RewardModel":
        model = cls(RewardShape(**meta))
        model.load_state_dict(tensors)
        return model
