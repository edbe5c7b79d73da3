"""What each network of the world model learns from the records."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pdmbrl.config.recipe import NetworkRecipe
from pdmbrl.models.episodes import start_loss, termination_gradient
from pdmbrl.models.world import WorldModel
from pdmbrl.privacy.units import FavouringUnits, Indices, Units
from pdmbrl.privacy.updates import Objective, gradient_of
from pdmbrl.world.examples import dynamics_gradient
from pdmbrl.world.probes import training_probes
from pdmbrl.world.records import Records, on_device

# The share of a unit's termination examples that are last steps.
LAST_STEP_SHARE = 0.125
_EDGE_STEPS, _EDGE_SHARE = 30, 0.1
# In a shorter one, a unit's mean error is mostly chance, and taking it off would bias the rest.
_LONG_EPISODE = 80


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
    if keep is not None:
        edges &= keep
        # Gaps can take all of a unit's edges, and it must not draw from its neighbour's.
        edges |= keep & (np.bincount(records.row_units, edges, records.count) == 0)[records.row_units]
    steps = records.steps(keep)
    return FavouringUnits(steps.offsets, steps.rows, records.steps(edges), _EDGE_SHARE)


def dynamics_objective(
    world: WorldModel,
    records: Records,
    recipe: NetworkRecipe,
    held_out: NDArray[np.bool_] | None = None,
    explored: Tensor | None = None,
) -> Objective:
    """On every step that shows where it led, but those `held_out` [rows]. `explored` joins the probes."""
    keep = records.teaching_rows if held_out is None else records.teaching_rows & ~held_out
    unit_share = recipe.unit_share * (
        world.horizon >= _LONG_EPISODE and not (world.ending or recipe.local_epochs)
    )
    return Objective(
        _favouring_edges(records, keep),
        records.transitions(world),
        dynamics_gradient(world, recipe.loss, recipe.huber_width, unit_share),
        probes=training_probes(world, explored) if recipe.curvature == "rollouts" else None,
    )


def prior_objective(world: WorldModel, records: Records, least_return: float | None) -> Objective:
    """Clone every episode, or those that reach the already released `least_return`."""
    keep = None if least_return is None else np.repeat(records.returns >= least_return, records.data.lengths)
    assert world.prior is not None
    return Objective(_favouring_edges(records, keep), records.decisions(world), world.prior.gradient)


def start_objective(world: WorldModel, records: Records) -> Objective:
    def gather(rows: Indices) -> tuple[Tensor, Tensor]:
        frames = records.data.observations.take(rows, 0)[..., : world.observation_dim]
        states = world.observations.standardised(on_device(frames, world))
        return torch.zeros_like(states[..., :1]), states

    return Objective(records.one_per_episode(records.data.offsets[:-1]), gather, gradient_of(start_loss))


def ending_objective(world: WorldModel, records: Records, batch_size: int) -> Objective:
    """Last steps are drawn apart, since they are rare, and weights make a batch stand for a mean episode."""
    assert world.ending is not None
    ending, data, steps = world.ending, records.data, records.steps()
    lasts, is_last = int(batch_size * LAST_STEP_SHARE), np.zeros(data.steps, bool)
    is_last[data.last_rows] = True
    mean_lengths = np.diff(steps.offsets) / np.bincount(records.episode_units)

    def gather(rows: Indices) -> tuple[Tensor, Tensor]:
        states, actions = (on_device(part.take(rows, 0), world) for part in (data.observations, data.actions))
        rewards = np.zeros(rows.shape, np.float32) if data.rewards is None else data.rewards[rows]
        weights = ~is_last[rows] * mean_lengths[records.row_units[rows]] * batch_size / (batch_size - lasts)
        weights[:, :lasts] = batch_size / lasts
        targets = [on_device(part, world).float() for part in (data.terminated[rows], rewards, weights)]
        targets[1] = ending.reward(targets[1])
        return torch.cat([world.observations(states), world.actions(actions)], -1), torch.stack(targets, -1)

    units = FavouringUnits(
        steps.offsets, steps.rows, records.one_per_episode(data.last_rows), LAST_STEP_SHARE
    )
    return Objective(units, gather, ending.gradient)


def termination_objective(world: WorldModel, records: Records) -> Objective:
    def gather(rows: Indices) -> tuple[Tensor, Tensor]:
        states = world.observations(on_device(records.data.next_observations.take(rows, 0), world))
        return states, on_device(records.data.terminated[rows][..., None], world).float()

    steps = records.steps()
    units = FavouringUnits(
        steps.offsets, steps.rows, records.one_per_episode(records.data.last_rows), LAST_STEP_SHARE
    )
    return Objective(units, gather, termination_gradient)
