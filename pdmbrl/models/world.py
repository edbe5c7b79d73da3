"""The world model: everything a policy needs in place of the data."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from pdmbrl.common.errors import UserError
from pdmbrl.models.actions import action_coder
from pdmbrl.models.categories import Categories, drawn
from pdmbrl.models.chance import Chance, Disturbance, Source, uniform, within_reach_of_chance
from pdmbrl.models.dynamics import Dynamics, gaussians
from pdmbrl.models.encoder import Encoder
from pdmbrl.models.episodes import EndingModel, StartModel, TerminationModel
from pdmbrl.models.known_rewards import FormulaReward
from pdmbrl.models.model_error import ModelError
from pdmbrl.models.prior import BehaviourPrior
from pdmbrl.models.scalers import Scaler
from pdmbrl.models.spaces import Spaces as Spaces
from pdmbrl.models.state_space import StateSpace
from pdmbrl.models.steadying import Steadying
from pdmbrl.nets.modules import EnsembleModule
from pdmbrl.runs.folder import WORLD_MODEL_FILE as WORLD_MODEL_FILE
from pdmbrl.tasks.formula import Formula
from pdmbrl.tasks.task import Task

TensorFunction = Callable[[Tensor, Tensor, Tensor], Tensor]
NETWORK_PARTS = ("dynamics", "prior", "start", "termination", "ending", "steadying")


class Step(NamedTuple):
    """In the task's units, but for the standardised `means` and `deviations` [members, rows, targets]."""

    next_observations: Tensor
    rewards: Tensor
    terminated: Tensor
    means: Tensor
    deviations: Tensor


class WorldModel(nn.Module):
    """Scalers and learned parts. With an environment, its public reset and termination rule are used.

    Its observations are whole states, which with a history hold earlier steps too. See `tasks.schema`.
    """

    chance_mixing: Tensor | None
    learned_targets: Tensor
    external_targets: Tensor
    external_inputs: Tensor

    def __init__(self, spaces: Spaces, horizon: int) -> None:
        super().__init__()
        self.spaces, self.horizon = spaces, horizon
        self.schema = schema = spaces.schema
        actions = action_coder(spaces.action_low, spaces.action_high, schema)
        self.observations = Encoder(schema, actions)
        self.targets = Scaler.identity(spaces.target_dim)
        self.actions = actions
        self.dynamics: Dynamics | None = None
        self.prior: BehaviourPrior | None = None
        self.start: StartModel | None = None
        self.termination: TerminationModel | None = None
        self.ending: EndingModel | None = None
        self.steadying: Steadying | None = None
        # Whether the prior clones one of several logged behaviours.
        self.is_selective = False
        # Whether the dynamics were pre-trained where learned policies go.
        self.is_explored = False
        # Of those planned for the dynamics, that went to the prior.
        self.lent_rounds = 0
        self.categories = Categories(schema.category_slots) if schema.categories else None
        self.effects = nn.ModuleList()
        # Of an environment with no id, which whoever opens the release cannot create.
        self.state_space: StateSpace | None = None
        # The user's own rules. They are code, so no release holds them.
        self.reward_fn: TensorFunction | None = None
        self.termination_fn: TensorFunction | None = None
        self.needs_termination_fn = False
        self.formula: TensorFunction | None = None
        # Whether a step draws the numbers that are truly uncertain, unasked.
        self.samples = False
        # Turns independent normal draws [rows, columns] into ones that are correlated as the model's errors
        # are.
        self.register_buffer("chance_mixing", None)
        self.products = torch.float32
        # The noised mean square of the logged actions, in half-ranges; 0 where it was not measured.
        self.action_power = 0.0
        self.error: ModelError | None = None
        rewards = [schema.step_rewards] * spaces.has_reward
        masks = {
            "learned_targets": [not (c.is_category or c.step) for c in schema.observations] + rewards,
            "external_targets": [c.external for c in schema.observations] + [False] * spaces.has_reward,
            "external_inputs": self.observations.external_inputs(),
        }
        for name, mask in masks.items():
            self.register_buffer(name, torch.tensor(mask), persistent=False)
        self.has_external = any(column.external for column in schema.observations)

    @property
    def env_id(self) -> str | None:
        return self.spaces.env_id

    @property
    def observation_dim(self) -> int:
        return self.spaces.observation_dim

    @property
    def step_width(self) -> int:
        """About how many values one row takes on its way through a step."""
        return self.schema.state_width + self.schema.action_width + self.schema.category_slots

    @property
    def action_low(self) -> np.ndarray:
        return np.array(self.spaces.action_low, np.float32)

    @property
    def action_high(self) -> np.ndarray:
        return np.array(self.spaces.action_high, np.float32)

    @property
    def device(self) -> torch.device:
        return self.actions.low.device

    @property
    def gives_rewards(self) -> bool:
        return self.spaces.has_reward or self.reward_fn is not None or self.formula is not None

    @property
    def may_terminate(self) -> bool:
        """By a rule of its task, or by a learned part. A user's own function is not counted."""
        task = self._task
        has_rule = task is not None and task.terminated is not None and not task.never_terminates
        return has_rule or self.ending is not None or self.termination is not None

    def use_functions(self, reward_fn: TensorFunction | None, termination_fn: TensorFunction | None) -> None:
        """Step with the user's own reward and termination, where they are given."""
        if self.needs_termination_fn and termination_fn is None:
            raise UserError(
                "This world model learned no terminations, since `train` was given a termination_fn, and a "
                "release holds no code. From Python, pass that function again as termination_fn=..."
            )
        self.reward_fn, self.termination_fn = reward_fn, termination_fn

    def use_formula(self, text: str | None) -> None:
        """Reward each step by this formula, if one is given. An outcome is still added to it."""
        if text is not None:
            self.formula = FormulaReward(Formula(text, self.schema))

    @cached_property
    def _task(self) -> Task | None:
        return self.spaces.task()

    @cached_property
    def _known_space(self) -> StateSpace | None:
        return StateSpace.of(self._task) if self._task else self.state_space

    def _space(self) -> StateSpace | None:
        space = self._known_space
        return space if space is None or space.low.device == self.device else space.to(self.device)

    def reset(self, count: int, generator: torch.Generator) -> Tensor:
        """First states [count, state_dim]."""
        encoder = self.observations
        if self.start is None:
            space = self._space()
            assert space is not None
            return encoder.first_states(space.sample(count, generator))
        frames = encoder.restore(self.start.sample(count, generator))
        for index, column in enumerate(self.schema.observations):
            if self.categories and column.is_category:
                chances = self.categories.starts[encoder.slots[index]].softmax(0)
                frames[:, index] = encoder.values(index)[drawn(chances.expand(count, -1), generator)]
            if column.step:
                frames[:, index] = (frames[:, index] / column.step).round() * column.step
            if column.period:
                frames[:, index] %= column.period
        return encoder.first_states(frames)

    def predict(
        self, observations: Tensor, actions: Tensor, dtype: torch.dtype, draw: int | None = None
    ) -> tuple[Tensor, Tensor, dict[int, Tensor]]:
        """The standardised means and deviations [members, rows, targets], and each category's chances."""
        assert self.dynamics is not None
        states, features = self.observations(observations), self.actions(actions)
        if self.schema.is_plain:
            means, deviations = self.dynamics(states, features, dtype, draw)
            return means, deviations, {}
        outputs, size = self.dynamics.outputs(states, features, dtype, draw), 2 * self.spaces.target_dim
        if self.has_external:
            alone = self.dynamics.outputs(states * self.external_inputs, 0 * features, dtype, draw)
            outputs = torch.where(self._external_outputs(), alone, outputs)
        means, deviations = (part * self.learned_targets for part in gaussians(outputs[..., :size]))
        if self.categories is None:
            return means, deviations, {}
        places = self.category_places(observations)
        return (
            means,
            deviations,
            dict(self.categories.chances(self.observations, outputs[..., size:].mean(0), places)),
        )

    def category_places(self, frames: Tensor) -> Tensor:
        """[..., columns] -> [..., categories]"""
        return torch.stack([self.observations.places(frames, index) for index in self.schema.categories], -1)

    def _external_outputs(self) -> Tensor:
        flags = [c.external for c in self.schema.categories.values() for _ in range(c.width + 1)]
        return torch.cat([self.external_targets.repeat(2), self.external_targets.new_tensor(flags)])

    @torch.no_grad()
    def step(
        self,
        observations: Tensor,
        actions: Tensor,
        generator: Source,
        sampling: str = "mean",
        noise: float = 0.0,
        draw: int | None = None,
        disturbance: Disturbance | None = None,
    ) -> Step:
        """One transition from [rows, state_dim] and [rows, act]. Rewards are 0 unless it `gives_rewards`.

        `sampling` is "mean" for the members' mean, or "member" for a draw from a random member's Gaussian.
        `noise` adds Gaussian noise to the next observation, of that many of the model's own deviations.
        `draw` asks only one of the ensemble's groups, which is quicker.
        """
        size = self.observation_dim
        means, deviations, chances = self.predict(observations, actions, self.products, draw)
        chance = Chance(size, self.samples, self.chance_mixing)
        outcome = chance.outcome(means, deviations, generator, sampling, noise)
        outcome = self.targets.restore(disturbance.applied(outcome, means) if disturbance else outcome)
        frames = observations[:, :size]
        predicted = frames + outcome[:, :size]
        reached = self.observations.bounded(predicted)
        # An estimate must see a column leave the data, where a learner is better off without that.
        if self.samples and disturbance is None:
            reached = within_reach_of_chance(self.observations, frames, reached, deviations)
        for index, column in () if self.schema.is_plain else enumerate(self.schema.observations):
            if column.is_category:
                reached[:, index] = self.observations.values(index)[drawn(chances[index], generator)]
            elif column.period:
                moved = frames[:, index] + column.step if column.step else predicted[:, index]
                reached[:, index] = moved % column.period
        if (space := self._space()) is not None:
            reached = space.project(reached)
        terminated, last_rewards = self._ending(
            observations, actions, predicted, reached, generator, disturbance
        )
        has_rewards = self.spaces.has_reward and self.schema.step_rewards
        rewards = outcome[:, size] if has_rewards else torch.zeros_like(outcome[:, 0])
        if self.reward_fn is not None:
            rewards = self.reward_fn(frames, actions, reached)
        elif self.formula is not None:
            rewards = self.formula(frames, actions, reached)
            if last_rewards is not None and self.schema.outcome:
                rewards = rewards + terminated * last_rewards
        elif last_rewards is not None:
            rewards = torch.where(terminated, last_rewards, rewards)
        if self.has_external:  # No policy can avoid what is uncertain there, so none is penalised for it.
            means, deviations = means * ~self.external_targets, deviations * ~self.external_targets
        return Step(
            self.observations.following(observations, actions, reached),
            rewards,
            terminated,
            means,
            deviations,
        )

    def _ending(
        self,
        states: Tensor,
        actions: Tensor,
        predicted: Tensor,
        reached: Tensor,
        generator: Source,
        disturbance: Disturbance | None,
    ) -> tuple[Tensor, Tensor | None]:
        """Whether each step terminates and, where that is learned apart, its reward if it does."""
        chances, rewards = None, None
        if self.ending is not None:
            chances, rewards = self.ending(self.observations(states), self.actions(actions))
            rewards = rewards + disturbance.last_rewards if disturbance else rewards
        elif self.termination is not None:
            chances = self.termination(self.observations(predicted))
        if self.termination_fn is not None:
            terminated = self.termination_fn(states[:, : self.observation_dim], actions, reached)
        elif chances is not None and disturbance:
            terminated = disturbance.ending_draws < chances
        elif chances is not None:
            terminated = uniform(chances.shape, generator, self.device) < chances
        elif self._task is not None and self._task.terminated is not None:
            terminated = self._task.terminated(predicted)
        else:
            terminated = torch.zeros(len(states), dtype=torch.bool, device=self.device)
        return terminated, rewards if self.spaces.has_reward else None

    @torch.no_grad()
    def prior_choices(self, observations: Tensor) -> Tensor:
        """[rows, choice_dim]. Where there is no clone: the middle of the bounds, and even odds."""
        if self.prior is None:
            return observations.new_zeros(len(observations), self.schema.choice_dim)
        choices: Tensor = self.prior(self.observations(observations))
        return choices

    def prior_actions(self, observations: Tensor) -> Tensor:
        """What the cloned behaviour most likely does, [rows, act]."""
        return self.actions.restore(self.prior_choices(observations))

    def description(self) -> dict[str, Any]:
        parts = {name: part.network.description() for name in NETWORK_PARTS if (part := getattr(self, name))}
        flags = {
            "state_space": self.state_space is not None,
            "needs_termination_fn": self.needs_termination_fn,
            "samples": self.samples,
            "is_selective": self.is_selective,
            "is_explored": self.is_explored,
            "mixes_chance": self.chance_mixing is not None,
        }
        optional: dict[str, Any] = {name: True for name, is_set in flags.items() if is_set}
        if self.dynamics is not None and isinstance(self.dynamics.network, EnsembleModule):
            optional["own_dynamics"] = parts.pop("dynamics")
        if self.dynamics is not None and self.dynamics.draws > 1:
            optional["draws"] = self.dynamics.draws
        if self.lent_rounds:
            optional["lent_rounds"] = self.lent_rounds
        if self.effects:
            optional["effects"] = [table.get_submodule("cells").description() for table in self.effects]  # type: ignore[operator]
        if self.error is not None:
            optional["error"] = self.error.model_dump()
        return optional | {
            "spaces": self.spaces.description(),
            "horizon": self.horizon,
            "action_power": self.action_power,
            "parts": parts,
        }
