"""What each network of the world model learns from the records."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pdmbrl.dynamics.records import Records, on_device
from pdmbrl.models.dynamics import LOSS_GRADIENTS
from pdmbrl.models.episodes import start_loss, termination_gradient
from pdmbrl.models.prior import cloning_gradient
from pdmbrl.models.world import WorldModel
from pdmbrl.privacy.units import Indices, Units
from pdmbrl.privacy.updates import Objective, gradient_of

# The share of a unit's termination examples that are last steps.
LAST_STEP_SHARE = 0.125


def dynamics_objective(world: WorldModel, records: Records, loss: str) -> Objective:
    return Objective(records.steps(records.data.has_next), records.transitions(world), LOSS_GRADIENTS[loss])


def prior_objective(world: WorldModel, records: Records, least_return: float | None) -> Objective:
    """Clone every episode, or those that reach the already released `least_return`."""
    keep = None if least_return is None else np.repeat(records.returns >= least_return, records.data.lengths)
    return Objective(records.steps(keep), records.decisions(world), cloning_gradient)


def start_objective(world: WorldModel, records: Records) -> Objective:
    def gather(rows: Indices) -> tuple[Tensor, Tensor]:
        states = world.observations(on_device(records.data.observations.take(rows, 0), world))
        return torch.zeros_like(states[..., :1]), states

    return Objective(records.one_per_episode(records.data.offsets[:-1]), gather, gradient_of(start_loss))


@dataclass(frozen=True)
class _FavouringLastSteps(Units):
    """Terminations are too rare to learn from uniform draws."""

    last_steps: Units

    def draw(self, units: Indices, count: int, rng: np.random.Generator) -> Indices:
        last = round(count * LAST_STEP_SHARE)
        return np.concatenate(
            [self.last_steps.draw(units, last, rng), super().draw(units, count - last, rng)], 1
        )


def termination_objective(world: WorldModel, records: Records) -> Objective:
    def gather(rows: Indices) -> tuple[Tensor, Tensor]:
        states = world.observations(on_device(records.data.next_observations.take(rows, 0), world))
        return states, on_device(records.data.terminated[rows][..., None], world).float()

    steps = records.steps()
    units = _FavouringLastSteps(steps.offsets, steps.rows, records.one_per_episode(records.data.last_rows))
    return Objective(units, gather, termination_gradient)
