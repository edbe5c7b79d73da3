"""The world model: everything a policy needs in place of the data."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from pdmbrl.common.errors import UserError
from pdmbrl.models.dynamics import Dynamics
from pdmbrl.models.episodes import StartModel, TerminationModel
from pdmbrl.models.model_error import ModelError
from pdmbrl.models.prior import BehaviourPrior
from pdmbrl.models.scalers import LIMIT, ActionBox, Scaler
from pdmbrl.models.state_space import StateSpace
from pdmbrl.nets.modules import EnsembleModule
from pdmbrl.runs.folder import WORLD_MODEL_FILE as WORLD_MODEL_FILE
from pdmbrl.tasks.task import Task, load_task

TensorFunction = Callable[[Tensor, Tensor, Tensor], Tensor]
PARTS = {"dynamics": Dynamics, "prior": BehaviourPrior, "start": StartModel, "termination": TerminationModel}


@dataclass(frozen=True)
class Spaces:
    """The public shape of a problem."""

    observation_dim: int
    action_low: tuple[float, ...]
    action_high: tuple[float, ...]
    has_reward: bool = True
    env_id: str | None = None
    env_settings: dict[str, Any] = field(default_factory=dict, hash=False)
    """What `gymnasium.make` is given beside the id."""
    reference_returns: tuple[float, float] | None = None
    """The returns that score 0 and 100, where the dataset states its own."""

    def task(self) -> Task | None:
        return load_task(self.env_id, self.env_settings, self.reference_returns) if self.env_id else None

    def description(self) -> dict[str, Any]:
        optional = ("env_settings", "reference_returns")
        return {key: value for key, value in asdict(self).items() if value or key not in optional}

    @property
    def action_dim(self) -> int:
        return len(self.action_low)

    @property
    def target_dim(self) -> int:
        return self.observation_dim + self.has_reward

    @property
    def dynamics_sizes(self) -> tuple[int, int]:
        """A member's inputs, and its outputs: a mean and a log-variance for each target."""
        return self.observation_dim + self.action_dim, 2 * self.target_dim


class Step(NamedTuple):
    """In the task's units, but for the standardised `means` and `deviations` [members, rows, targets]."""

    next_observations: Tensor
    rewards: Tensor
    terminated: Tensor
    means: Tensor
    deviations: Tensor


class WorldModel(nn.Module):
    """Scalers and learned parts. With an environment, its public reset and termination rule are used."""

    def __init__(self, spaces: Spaces, horizon: int) -> None:
        super().__init__()
        self.spaces, self.horizon = spaces, horizon
        self.observations = Scaler.identity(spaces.observation_dim)
        self.targets = Scaler.identity(spaces.target_dim)
        self.actions = ActionBox(spaces.action_low, spaces.action_high)
        self.dynamics: Dynamics | None = None
        self.prior: BehaviourPrior | None = None
        self.start: StartModel | None = None
        self.termination: TerminationModel | None = None
        # Of an environment with no id, which whoever opens the release cannot create.
        self.state_space: StateSpace | None = None
        # The user's own rules. They are code, so no release holds them.
        self.reward_fn: TensorFunction | None = None
        self.termination_fn: TensorFunction | None = None
        self.needs_termination_fn = False
        self.products = torch.float32
        # The noised mean square of the logged actions, in half-ranges; 0 where it was not measured.
        self.action_power = 0.0
        self.error: ModelError | None = None

    @property
    def env_id(self) -> str | None:
        return self.spaces.env_id

    @property
    def observation_dim(self) -> int:
        return self.spaces.observation_dim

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
        return self.spaces.has_reward or self.reward_fn is not None

    def use_functions(self, reward_fn: TensorFunction | None, termination_fn: TensorFunction | None) -> None:
        """Step with the user's own reward and termination, where they are given."""
        if self.needs_termination_fn and termination_fn is None:
            raise UserError(
                "This world model learned no terminations, since `train` was given a termination_fn, and a "
                "release holds no code. From Python, pass that function again as termination_fn=..."
            )
        self.reward_fn, self.termination_fn = reward_fn, termination_fn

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
        """First observations [count, obs]."""
        if self.start is not None:
            return self.observations.restore(self.start.sample(count, generator))
        space = self._space()
        assert space is not None
        return space.sample(count, generator)

    @torch.no_grad()
    def step(
        self,
        observations: Tensor,
        actions: Tensor,
        generator: torch.Generator,
        sampling: str = "mean",
        noise: float = 0.0,
        draw: int | None = None,
    ) -> Step:
        """One transition from [rows, obs] and [rows, act]. Rewards are 0 unless it `gives_rewards`.

        `sampling` is "mean" for the members' mean, or "member" for a draw from a random member's Gaussian.
        `noise` adds Gaussian noise to the next observation, of that many of the model's own deviations.
        `draw` asks only one of the ensemble's groups, which is quicker.
        """
        assert self.dynamics is not None
        rows, size = observations.shape
        means, deviations = self.dynamics(
            self.observations(observations), self.actions(actions), self.products, draw
        )
        if sampling == "member":
            member = torch.randint(len(means), (rows,), generator=generator, device=self.device)
            chosen = member, torch.arange(rows, device=self.device)
            normal = torch.randn(means.shape[1:], generator=generator, device=self.device)
            outcome = means[chosen] + deviations[chosen] * normal
        else:
            outcome = means.mean(0)
        if noise:
            # Capped, since far from the data large deviations would feed on themselves.
            scales = deviations[..., :size].mean(0).clamp_(max=0.5)
            outcome[:, :size].addcmul_(
                scales, torch.randn(size, rows, generator=generator, device=self.device).T, value=noise
            )
        outcome = self.targets.restore(outcome.clamp(-LIMIT, LIMIT))
        predicted = observations + outcome[:, :size]
        next_observations = self.observations.bounded(predicted)
        if (space := self._space()) is not None:
            next_observations = space.project(next_observations)
        step = observations, actions, next_observations
        terminated = (
            self.termination_fn(*step) if self.termination_fn else self._terminated(predicted, generator)
        )
        if self.reward_fn is not None:
            rewards = self.reward_fn(*step)
        else:
            rewards = outcome[:, size] if self.spaces.has_reward else torch.zeros_like(outcome[:, 0])
        return Step(next_observations, rewards, terminated, means, deviations)

    def _terminated(self, observations: Tensor, generator: torch.Generator) -> Tensor:
        if self.termination is not None:
            chance: Tensor = self.termination(self.observations(observations))
            return torch.rand(chance.shape, generator=generator, device=self.device) < chance
        if self._task is not None and self._task.terminated is not None:
            return self._task.terminated(observations)
        return torch.zeros(len(observations), dtype=torch.bool, device=self.device)

    @torch.no_grad()
    def prior_actions(self, observations: Tensor) -> Tensor:
        """What the cloned behaviour does, [rows, act]; the middle of the bounds where there is no clone."""
        if self.prior is None:
            return self.actions.restore(observations.new_zeros(len(observations), self.spaces.action_dim))
        return self.actions.restore(self.prior(self.observations(observations)))

    def noised_prior_actions(self, observations: Tensor, noise: float, generator: torch.Generator) -> Tensor:
        """[rows, act]. The noise grows from row to row, and is `noise` half-ranges on average."""
        actions = self.actions(self.prior_actions(observations))
        levels = torch.linspace(0.4 * noise, 1.6 * noise, len(actions), device=self.device)[:, None]
        draws = torch.randn(actions.shape, generator=generator, device=self.device)
        return self.actions.restore(actions + levels * draws)

    def wander(
        self, count: int, steps: int, generator: torch.Generator, action_noise: float = 0.25
    ) -> tuple[Tensor, Tensor]:
        """Observations [steps * count, obs] and actions of the noised prior: the model's idea of the data."""
        observations, seen = self.reset(count, generator), []
        for step in range(steps):
            actions = self.noised_prior_actions(observations, action_noise, generator)
            seen.append((observations, actions))
            outcome = self.step(observations, actions, generator, draw=step)
            lost = self.observations(outcome.next_observations).abs().amax(1) > LIMIT / 2
            ended = outcome.terminated | lost | ((step + 1) % self.horizon == 0)
            observations = torch.where(
                ended[:, None], self.reset(count, generator), outcome.next_observations
            )
        observations, actions = map(torch.cat, zip(*seen, strict=True))
        return observations, actions

    def action_noise(self, observations: Tensor) -> float:
        """Roughly how far logged actions lie from the prior's, in half-ranges, judged at `observations`."""
        explained = float(self.actions(self.prior_actions(observations)).square().mean())
        return max(0.25, max(0.0, min(self.action_power, 1.0) - explained) ** 0.5)

    def appraise(self) -> tuple[bool, float]:
        """Whether the prior explains little of the logged actions, and the error that the dynamics expect.

        The error is in spreads of the targets, at a typical step of the prior.
        """
        generator = torch.Generator(self.device).manual_seed(0)
        observations, actions = self.wander(64, 64, generator)
        explained = float(self.actions(self.prior_actions(observations)).square().median())
        error = self.step(observations, actions, generator).deviations.mean((0, 2)).median()
        return explained < 0.1 * self.action_power, float(error)

    def description(self) -> dict[str, Any]:
        parts = {name: part.network.description() for name in PARTS if (part := getattr(self, name))}
        flags = {
            "state_space": self.state_space is not None,
            "needs_termination_fn": self.needs_termination_fn,
        }
        optional: dict[str, Any] = {name: True for name, is_set in flags.items() if is_set}
        if self.dynamics is not None and isinstance(self.dynamics.network, EnsembleModule):
            optional["own_dynamics"] = parts.pop("dynamics")
        if self.dynamics is not None and self.dynamics.draws > 1:
            optional["draws"] = self.dynamics.draws
        if self.error is not None:
            optional["error"] = self.error.model_dump()
        return optional | {
            "spaces": self.spaces.description(),
            "horizon": self.horizon,
            "action_power": self.action_power,
            "parts": parts,
        }
