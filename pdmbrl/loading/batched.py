"""A released world model for other programs: a batched step, with its uncertainty."""

from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from pdmbrl.common.compute import exact_float32
from pdmbrl.common.errors import UserError
from pdmbrl.config.limits import MAX_ROLLOUTS
from pdmbrl.loading.releases import open_release
from pdmbrl.models.arguments import as_rows, not_negative, whole_number
from pdmbrl.models.env_spaces import ColumnActions, Observations
from pdmbrl.models.uncertainty import UNCERTAINTIES
from pdmbrl.models.world import Simulator
from pdmbrl.nets.modules import ModuleFactory
from pdmbrl.tasks.step_functions import StepFunction


class ModelStep(NamedTuple):
    """One step of each row, in the task's units: tensors if the step was given tensors, else NumPy arrays.

    Attributes:
        next_observations: [rows, observation_dim]
        rewards: [rows], with no penalty. They are 0 if the data had none and no `reward_fn` was given.
        terminated: [rows] booleans.
        uncertainty: [rows], how far the ensemble's members disagree, in spreads of the data.
    """

    next_observations: Any
    rewards: Any
    terminated: Any
    uncertainty: Any


class BatchedWorldModel:
    """What `load_world_model` gives. Using it costs no privacy.

    Attributes:
        schema: The names and kinds of the columns. A category with names is given as its place among them.
        observation_dim: Values in an observation, with any history, as `schema.state_names` lists them.
        action_low: [action_dim], the lower bounds. Actions are clipped to the bounds.
        action_high: [action_dim], the upper bounds.
        horizon: The length of an episode.
    """

    def __init__(
        self, world: Simulator, penalty: str, stochastic: bool, model_noise: float, seed: int
    ) -> None:
        if penalty not in UNCERTAINTIES:
            raise UserError(f"penalty={penalty!r} is not known. Use one of {', '.join(UNCERTAINTIES)}.")
        self._world, self._measure = world, UNCERTAINTIES[penalty]
        self._sampling = "member" if stochastic else "mean"
        self._noise = not_negative("model_noise", model_noise)
        self._generator = torch.Generator()
        self.seed(seed)
        self.schema, self.observation_dim, self.horizon = world.schema, world.schema.state_dim, world.horizon
        self.action_low, self.action_high = world.action_low, world.action_high

    def spaces(self) -> tuple[gym.Space[Any], gym.Space[Any]]:
        """The Gymnasium spaces of one row of observations and of one row of actions."""
        actions = ColumnActions(self.schema, self.action_low, self.action_high)
        return Observations(self.observation_dim).space, actions.space

    def seed(self, seed: int) -> None:
        """Fix the start states and every other draw from here on."""
        self._generator.manual_seed(whole_number("seed", seed, 0, 2**63 - 1))

    @exact_float32()
    def reset(self, count: int) -> np.ndarray:
        """First observations [count, observation_dim], from the task's reset or the released start model."""
        return self._world.reset(whole_number("count", count, 1, MAX_ROLLOUTS), self._generator).numpy()

    @exact_float32()
    def step(self, observations: ArrayLike | Tensor, actions: ArrayLike | Tensor) -> ModelStep:
        """From `observations` [rows, observation_dim] and `actions` [rows, action_dim]. No gradient flows.

        Categories are drawn, and so are numbers that are truly uncertain in a task with no environment.
        """
        states = as_rows("observations", observations, self.observation_dim)
        bounds = self._world.actions
        bounded = as_rows("actions", actions, len(self.action_low), len(states)).clamp(
            bounds.low, bounds.high
        )
        if self.schema.action_groups:
            bounded = bounds.restore(bounds.choices(bounded))
        step = self._world.step(states, bounded, self._generator, self._sampling, self._noise)
        fields = (
            step.next_observations,
            step.rewards,
            step.terminated,
            self._measure(step.means, step.deviations),
        )
        if isinstance(observations, Tensor):
            return ModelStep(*(field.contiguous().to(observations.device) for field in fields))
        return ModelStep(*(field.contiguous().numpy() for field in fields))


def load_world_model(
    run: str | Path,
    *,
    env: str | None = None,
    dynamics: ModuleFactory | None = None,
    reward_fn: StepFunction | None = None,
    termination_fn: StepFunction | None = None,
    penalty: str = "pairwise",
    stochastic: bool = False,
    model_noise: float = 0.0,
    seed: int = 0,
) -> BatchedWorldModel:
    """The world model that a run released, as a batched function.

    Args:
        run: A run's folder, or its release/ folder.
        env: The run's own `module:Id` environment, to allow importing it for someone else's release.
        dynamics: The function that `train` was given, if it was given one. A release holds no code.
        reward_fn: Takes the place of the model's rewards.
        termination_fn: Takes the place of the model's terminations. Needed if `train` was given one.
        penalty: The measure of uncertainty, as in `policy.penalty`.
        stochastic: Draw from a random member's Gaussian, in place of the members' mean.
        model_noise: Add noise of this many of the model's deviations to each next observation.
        seed: Fixes every draw.
    """
    world = open_release(run, env, dynamics, reward_fn, termination_fn).simulator
    return BatchedWorldModel(world, penalty, stochastic, model_noise, seed)
