"""The released policy."""

import math
from copy import copy
from itertools import pairwise
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor, nn

from pdmbrl.common.errors import UserError
from pdmbrl.models.allowed import Allowed
from pdmbrl.models.encoder import Encoder
from pdmbrl.models.predicting import coded_frames, labels_of
from pdmbrl.models.prior import BehaviourPrior
from pdmbrl.models.restraint import Restraint
from pdmbrl.models.rules import RuleList, Rules
from pdmbrl.models.scalers import ActionBox, Scaler
from pdmbrl.models.structured import are_states, observed_columns, own_actions
from pdmbrl.nets.mlp import EnsembleMLP
from pdmbrl.nets.sequential import SequentialNetwork
from pdmbrl.tasks.codec import decoded
from pdmbrl.tasks.schema import Schema

POLICY_FILE = "policy.safetensors"
LOG_DEVIATION_RANGE = (-5.0, 1.0)


class Policy(nn.Module):
    """A released policy: a torch module from observations to actions, both in the task's units.

    It is the clone's action plus the actor's residual action, of at most `reach` half-ranges. Either may be
    absent. The actor's outputs are the means, then the log-deviations, of a Gaussian that tanh squashes. An
    actor that gives the means alone has the deviation `exploration`. For discrete actions both give scores,
    and the highest is taken. An action that is not allowed gives way to the best one that is.
    A policy that `explain` made has a list of rules in place of both networks, and never samples.

    Attributes:
        schema: The names and kinds of its `observations` and `actions`, in order.
    """

    def __init__(
        self,
        observations: Scaler,
        actions: ActionBox,
        actor: EnsembleMLP | SequentialNetwork | None,
        prior: BehaviourPrior | None = None,
        reach: float = 1.0,
        exploration: float = 0.2,
        advice: nn.Module | None = None,
        rules: RuleList | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(observations, Encoder):
            scaler = observations
            observations = Encoder(Schema.of_numbers(len(scaler.centre), len(actions.low)), actions)
            observations.centre, observations.scale = scaler.centre, scaler.scale
        self.observations, self.actions, self.schema = observations, actions, observations.schema
        self.actor, self.prior, self.reach, self.exploration = actor, prior, reach, exploration
        self.advice, self.rules = advice, Rules(rules, self.schema) if rules else None
        whole = set(self.schema.action_space.whole_columns() if self.schema.action_space else ())
        self._is_whole = [place in whole for place in range(len(self.schema.actions))]
        self.allowed, self._is_in_model = Allowed.of(None, self.schema), False
        self.restraint: Restraint | None = None

    @property
    def allowed_text(self) -> str | None:
        """The formula that every action keeps, if there is one."""
        return self.allowed.text if self.allowed else None

    def keeping(self, allowed: str | None) -> Self:
        """This policy with the formula `allowed` in place of its own. Its action masks still hold."""
        changed = copy(self)
        changed.allowed = Allowed.of(allowed, self.schema)
        return changed

    def restrained(self, restraint: Restraint | None) -> Self:
        """This policy, which must have a clone, with that shift of its choices in place of its own."""
        changed = copy(self)
        changed._modules = dict(self._modules)
        changed.restraint = restraint
        return changed

    def with_rules(self, rules: RuleList) -> "Policy":
        """One that acts by these `rules`, with this one's columns, bounds and allowed actions."""
        return Policy(self.observations, self.actions, None, rules=rules).keeping(self.allowed_text)

    def in_model(self) -> Self:
        """For states that a world model makes up. Where no action is allowed, it takes the one it wants."""
        changed = copy(self)
        changed._is_in_model = True
        return changed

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
        """[rows, obs] -> the most likely actions [rows, act], both in the task's units.

        A category with names is given as its place among them. With a history, a row holds the earlier steps
        too, as `schema.state_names` lists them, and a missing value is the one last seen among those.
        A row in which no action is allowed gets NaN.
        """
        return self.actions_at(self._carried_forward(observations), observations)

    def _carried_forward(self, states: Tensor) -> Tensor:
        if self.schema.history == 1:
            return states
        size, taken = self.observation_dim, len(self.schema.actions)
        parts = list(states.split([size] + [size, taken] * (self.schema.history - 1), -1))
        for later, earlier in reversed(list(pairwise([0, *range(1, len(parts), 2)]))):
            parts[later] = torch.where(parts[later].isnan(), parts[earlier], parts[later])
        return torch.cat(parts, -1)

    def actions_at(self, states: Tensor, logged: Tensor, noise: Tensor | None = None) -> Tensor:
        """For `states` whose blanks are filled in. What is allowed goes by those as they were `logged`."""
        actions, choices = self._wish(states, noise)
        if any(self._is_whole):
            actions = torch.where(actions.new_tensor(self._is_whole).bool(), actions.round(), actions)
        actions = actions.clamp(self.actions.low, self.actions.high)  # Rounding can pass a bound by a hair.
        return self._kept(logged, actions, choices)

    def _kept(self, observations: Tensor, wish: Tensor, choices: Tensor) -> Tensor:
        if self.allowed is None:
            return wish
        actions, has_any = self.allowed(self.actions, observations[:, : self.observation_dim], wish, choices)
        return torch.where(has_any[:, None], actions, wish if self._is_in_model else math.nan)

    def _wish(self, observations: Tensor, noise: Tensor | None) -> tuple[Tensor, Tensor]:
        """The actions, whether allowed or not, and the choices whose scores rank the discrete ones."""
        if self.rules is not None:
            actions = self.rules(observations)
            return actions, self.actions.choices(actions)
        states = self.observations(observations)
        if self.actor is not None or self.prior is None:
            choices, noise = self._choices(states, self.actor_actions(states, noise)), None
        else:
            choices = self.prior(states)
            if self.advice is not None:
                choices = self.advice(self.observations, observations, choices)
        if self.restraint is not None and self.prior is not None:
            choices = self.restraint(states, self.prior(states), choices)
        if noise is not None and self.schema.action_groups:
            choices = self.actions.noised(choices, torch.zeros_like(noise[:, :1]), None)
        return self.actions.restore(choices), choices

    def actor_actions(
        self, states: Tensor, noise: Tensor | None = None, dtype: torch.dtype | None = None
    ) -> Tensor:
        """The actor's part, in [-1, 1], for standardised `states`; sampled if given normal `noise`."""
        if self.actor is None:
            return states.new_zeros(len(states), self.schema.choice_dim)
        outputs, size = self.actor(states, dtype)[0], self.schema.choice_dim
        means = outputs[..., :size]
        if noise is not None and outputs.shape[-1] == size:
            means = means + self.exploration * noise
        elif noise is not None:
            means = means + outputs[..., size:].clamp(*LOG_DEVIATION_RANGE).exp() * noise
        return torch.tanh(means)

    def act(
        self, observations: Tensor, states: Tensor, actor_actions: Tensor, dtype: torch.dtype | None = None
    ) -> Tensor:
        """The allowed actions, in the task's units, that `actor_actions` stand for."""
        choices = self._choices(states, actor_actions, dtype)
        return self._kept(observations, self.actions.restore(choices), choices)

    def _choices(self, states: Tensor, actor_actions: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        if self.prior is None:
            return actor_actions
        return self.actions.corrected(self.prior(states, dtype), self.reach * actor_actions)

    @torch.no_grad()
    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[Any, Any]:
        """Stable-Baselines3's interface, for one observation or a batch, in the data's own values.

        Args:
            observation: As the run's environment or its world model gives it, or a batch of those. Or an
                array [obs] or [rows, obs], in the order of `schema.observations`. Or a mapping
                from each column's name to a value or a batch, or a pandas, Polars or Arrow table. Columns are
                found by name, and others are ignored. NaN or None is a missing value.
            state: What the last call gave, or None at the start of an episode. It holds the history, and the
                values last seen, which stand in for missing ones. For an array of plain numbers with no
                history, it is handed back as it is.
            episode_start: [rows] booleans: the rows of `state` to forget.
            deterministic: Take the most likely actions. If False, they are sampled.

        Returns:
            The actions, and the next `state`. Actions are [act] or [rows, act] or, if the run knew an action
            space, values of that. A batch of Dict or Tuple actions is as in Gymnasium's vector environments
            or, if `episode_start` is given, as in Stable-Baselines3's: an array with one for each row.

        Raises:
            UserError: If no action is allowed in some row.
        """
        schema, size = self.schema, self.observation_dim
        observation = observed_columns(observation, schema)
        codes = observation if are_states(observation, schema) else coded_frames(observation, schema)
        given = torch.tensor(codes.copy(), device=self.actions.low.device)
        states = logged = given.view(-1, given.shape[-1])
        remembers = not schema.is_plain or labels_of(observation) is not None
        if given.shape[-1] == size:
            states = self._states(states, state if remembers else None, episode_start)
        noise = None if deterministic else given.new_empty(len(states), schema.choice_dim).normal_()
        actions = self.actions_at(states, logged, noise)
        if self.allowed and len(rows := actions.isnan().any(1).nonzero()[:, 0]):
            where = "at this observation" if given.ndim == 1 else f"in row {int(rows[0])} (from 0)"
            raise self.allowed.refusal(logged[rows[0]], where)
        state = torch.cat([states, actions], 1).cpu().numpy() if remembers else state
        taken = decoded(actions.cpu().numpy(), [column.codec for column in schema.actions])
        return own_actions(taken[0] if given.ndim == 1 else taken, schema, episode_start is not None), state

    def _states(self, frames: Tensor, state: Any, episode_start: Any) -> Tensor:
        fresh = self.observations.first_states(frames)
        if state is None:
            return fresh
        if np.shape(state) != (len(frames), self.schema.state_dim + len(self.schema.actions)):
            raise UserError(
                "`state` is not what `predict` gave for a batch of this size. Give that, or None."
            )
        earlier, actions = frames.new_tensor(state).tensor_split([self.schema.state_dim], 1)
        filled = torch.where(frames.isnan(), earlier[:, : frames.shape[1]], frames)
        starts = frames.new_tensor(np.reshape(False if episode_start is None else episode_start, (-1, 1)))
        return torch.where(starts.bool(), fresh, self.observations.following(earlier, actions, filled))

    def description(self) -> dict[str, Any]:
        optional = {"advice": cast(Any, self.advice).description()} if self.advice else {}
        optional |= {"is_restrained": True} if self.restraint else {}
        optional |= {} if self.allowed_text is None else {"allowed": self.allowed_text}
        optional |= {"rules": self.rules.stated.model_dump(exclude_defaults=True)} if self.rules else {}
        return (
            optional
            | {
                "columns": self.schema.to_json(),
                "actor": self.actor.description() if self.actor else None,
                "prior": self.prior.network.description() if self.prior else None,
                "reach": self.reach,
            }
            | ({"exploration": self.exploration} if isinstance(self.actor, SequentialNetwork) else {})
        )
