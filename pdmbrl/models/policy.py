"""The released policy."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from pdmbrl.common.errors import UserError
from pdmbrl.models.prior import BehaviourPrior
from pdmbrl.models.scalers import ActionBox, Scaler
from pdmbrl.nets.mlp import EnsembleMLP
from pdmbrl.nets.sequential import SequentialNetwork

POLICY_FILE = "policy.safetensors"
LOG_DEVIATION_RANGE = (-5.0, 1.0)


class Policy(nn.Module):
    """A released policy: a torch module from observations to actions, both in the task's units.

    It is the prior's action plus the actor's residual action, of at most `reach` half-ranges. Either may be
    absent. The actor's outputs are the means, then the log-deviations, of a Gaussian that tanh squashes. An
    actor that gives the means alone has the deviation `exploration`.
    """

    def __init__(
        self,
        observations: Scaler,
        actions: ActionBox,
        actor: EnsembleMLP | SequentialNetwork | None,
        prior: BehaviourPrior | None = None,
        reach: float = 1.0,
        exploration: float = 0.2,
    ) -> None:
        super().__init__()
        self.observations, self.actions = observations, actions
        self.actor, self.prior, self.reach, self.exploration = actor, prior, reach, exploration

    @property
    def observation_dim(self) -> int:
        return len(self.observations.centre)

    @property
    def action_low(self) -> np.ndarray:
        return self.actions.low.cpu().numpy()

    @property
    def action_high(self) -> np.ndarray:
        return self.actions.high.cpu().numpy()

    def forward(self, observations: Tensor) -> Tensor:
        """[rows, obs] -> the most likely actions [rows, act], both in the task's units."""
        states = self.observations(observations)
        return self.act(states, self.actor_actions(states))

    def actor_actions(
        self, states: Tensor, noise: Tensor | None = None, dtype: torch.dtype | None = None
    ) -> Tensor:
        """The actor's part, in [-1, 1], for standardised `states`; sampled if given normal `noise`."""
        if self.actor is None:
            return states.new_zeros(1, len(self.actions.low))
        outputs, size = self.actor(states, dtype)[0], len(self.actions.low)
        means = outputs[..., :size]
        if noise is not None and outputs.shape[-1] == size:
            means = means + self.exploration * noise
        elif noise is not None:
            means = means + outputs[..., size:].clamp(*LOG_DEVIATION_RANGE).exp() * noise
        return torch.tanh(means)

    def act(self, states: Tensor, actor_actions: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """The actions, in the task's units, that `actor_actions` stand for."""
        if self.prior is None:
            return self.actions.restore(actor_actions)
        return self.actions.restore(self.prior(states, dtype) + self.reach * actor_actions)

    @torch.no_grad()
    def predict(
        self, observation: ArrayLike, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[np.ndarray, Any]:
        """Stable-Baselines3's interface, for one observation [obs] or a batch [rows, obs].

        Args:
            observation: In the task's units.
            state: Handed back as it is.
            episode_start: Not used.
            deterministic: Take the most likely actions. If False, they are sampled.

        Returns:
            The actions, [act] or [rows, act] in the task's units, and `state`.
        """
        given = torch.tensor(np.asarray(observation), dtype=torch.float32, device=self.actions.low.device)
        if given.ndim not in (1, 2) or given.shape[-1] != self.observation_dim:
            raise UserError(
                f"This policy takes observations of {self.observation_dim} values, one or a batch, "
                f"but got shape {tuple(given.shape)}."
            )
        states = self.observations(given.view(-1, self.observation_dim))
        noise = None if deterministic else given.new_empty(len(states), len(self.actions.low)).normal_()
        actions = self.act(states, self.actor_actions(states, noise)).cpu().numpy()
        return (actions[0] if given.ndim == 1 else actions), state

    def description(self) -> dict[str, Any]:
        return {
            "actor": self.actor.description() if self.actor else None,
            "prior": self.prior.network.description() if self.prior else None,
            "reach": self.reach,
        } | ({"exploration": self.exploration} if isinstance(self.actor, SequentialNetwork) else {})
