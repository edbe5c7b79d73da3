"""What each network of the world model learns from the records."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pdmbrl.config.recipe import NetworkRecipe
from pdmbrl.models.dynamics import loss_gradient
from pdmbrl.models.episodes import start_loss, termination_gradient
from pdmbrl.models.prior import cloning_gradient
from pdmbrl.models.world import WorldModel
from pdmbrl.privacy.units import FavouringUnits, Indices, Units
from pdmbrl.privacy.updates import Objective, gradient_of
from pdmbrl.world.probes import training_probes
from pdmbrl.world.records import Records, on_device

# The share of a unit's termination examples that are last steps.
LAST_STEP_SHARE = 0.125
_EDGE_STEPS, _EDGE_SHARE = 30, 0.1


def edge_rows(records: Records) -> tuple[Indices, Indices]:
    """The rows that open an episode, and those that lead up to a termination."""
    data = records.data
    lengths = np.minimum(data.lengths, _EDGE_STEPS)
    within = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    endings = np.repeat(data.last_rows, lengths) - within
    terminates = np.repeat(data.terminated[data.last_rows], lengths)
    return np.repeat(data.offsets[:-1], lengths) + within, endings[terminates]


def _favouring_edges(records: Records, keep: NDArray[np.bool_] | None) -> Units:
    """First steps begin every episode, and last steps decide a termination. Both are rare."""
    edges = np.zeros(records.data.steps, bool)
    edges[np.concatenate(edge_rows(records))] = True
    steps = records.steps(keep)
    return FavouringUnits(
        steps.offsets, steps.rows, records.steps(edges if keep is None else edges & keep), _EDGE_SHARE
    )


def dynamics_objective(
    world: WorldModel, records: Records, recipe: NetworkRecipe, held_out: NDArray[np.bool_] | None = None
) -> Objective:
    """On every step with a successor, but those `held_out` [rows]."""
    keep = records.data.has_next if held_out is None else records.data.has_next & ~held_out
    return Objective(
        _favouring_edges(records, keep),
        records.transitions(world),
        loss_gradient(recipe.loss, recipe.huber_width),
        probes=training_probes(world) if recipe.curvature == "rollouts" else None,
    )


def prior_objective(world: WorldModel, records: Records, least_return: float | None) -> Objective:
    """Clone every episode, or those that reach the already released `least_return`."""
    keep = None if least_return is None else np.repeat(records.returns >= least_return, records.data.lengths)
    return Objective(_favouring_edges(records, keep), records.decisions(world), cloning_gradient)


def start_objective(world: WorldModel, records: Records) -> Objective:
    def gather(rows: Indices) -> tuple[Tensor, Tensor]:
        states = world.observations(on_device(records.data.observations.take(rows, 0), world))
        return torch.zeros_like(states[..., :1]), states

    return Objective(records.one_per_episode(records.data.offsets[:-1]), gather, gradient_of(start_loss))


def termination_objective(world: WorldModel, records: Records) -> Objective:
    def gather(rows: Indices) -> tuple[Tensor, Tensor]:
        states = world.observations(on_device(records.data.next_observations.take(rows, 0), world))
        return states, on_device(records.data.terminated[rows][..., None], world).float()

    steps = records.steps()
    units = FavouringUnits(
        steps.offsets, steps.rows, records.one_per_episode(records.data.last_rows), LAST_STEP_SHARE
    )
    return Objective(units, gather, termination_gradient)
