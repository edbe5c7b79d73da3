"""A world model fitted without noise, as MOPO (Yu et al., 2020) fits it. None of this is private."""

import math
import warnings
from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch

from pdmbrl.common.console import track
from pdmbrl.common.state import load_into, prefixed
from pdmbrl.config.recipe import ExactRecipe
from pdmbrl.models.world import WorldModel
from pdmbrl.nets.adam import Adam
from pdmbrl.privacy.statistics import Floats
from pdmbrl.privacy.units import Indices
from pdmbrl.runs.journal import Journal
from pdmbrl.world.examples import changes, dynamics_gradient
from pdmbrl.world.fitting import WorldFitter
from pdmbrl.world.objectives import edge_rows
from pdmbrl.world.records import Records
from pdmbrl.world.scaling import Scales, set_scalers

_HOLD_OUT = 1000
_STEPS_PER_CHECK = 500
_WEIGHT_DECAY = 0.05


def fit_exact_scalers(
    world: WorldModel, records: Records, seed: int, others: Sequence[Floats] = ()
) -> Scales:
    """Plain means and deviations of up to 200,000 steps. As `fit_scalers`, it returns those of `others`."""
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(records.teaching_rows))[:200_000]
    parts: list[np.ndarray] = [
        *changes(world, records.data, rows),
        *(values[rows, None] for values in others),
    ]
    values = np.concatenate(parts, 1, dtype=np.float64)
    values[:, list(world.schema.categories)] = np.nan
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        centres, scales = np.nan_to_num(np.nanmean(values, 0)), np.nan_to_num(np.nanstd(values, 0), nan=1.0)
    return set_scalers(world, centres, np.where(scales > 1e-6 * np.abs(centres), scales, 0.0), len(others))


def fit_ensemble(world: WorldModel, records: Records, recipe: ExactRecipe, fitter: WorldFitter) -> float:
    """Train by likelihood until no member improves on held-out steps, and keep five sevenths as elites.

    Returns the elites' mean squared error on those steps, in variances of the targets.
    """
    compute, seed, journal = fitter.compute, fitter.seed, Journal(fitter.folder, "dynamics")
    generator = torch.Generator().manual_seed(seed)
    dynamics = fitter.initial_dynamics(world.spaces, recipe.members, recipe.hidden, generator, gain=0.1)
    world.dynamics, network = dynamics.to(compute.device), dynamics.network
    gather = records.transitions(world)
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(records.teaching_rows))
    loss_gradient, size = dynamics_gradient(world, "likelihood"), world.spaces.target_dim
    split = min(_HOLD_OUT, max(1, len(rows) // 5))
    (held_inputs, held_targets), rows = gather(rows[:split]), rows[min(split, len(rows) - 1) :]
    rows = with_more_openings(rows, records, len(rows) // 8)

    adam, best = Adam(network.weights), network.weights.clone()
    best_errors = torch.full((recipe.members,), math.inf, device=compute.device)
    state = {"weights": network.weights, "best": best, "errors": best_errors, **prefixed("adam", adam.state)}
    done, stale = 0, 0
    if saved := journal.restore():
        done, stale = saved[0], saved[2]["stale"]
        load_into(state, saved[1])
    gradient = torch.zeros_like(best)
    gradient_layers = network.layers(gradient)
    # Patience is counted in epochs, but never in fewer steps than it takes to see a change.
    patience = recipe.patience * max(2 * _STEPS_PER_CHECK, len(rows) // recipe.batch_size)
    for first in track(range(done, recipe.rounds, _STEPS_PER_CHECK), "dynamics"):
        if stale >= patience:
            break
        rng, last = np.random.default_rng([seed, first]), min(first + _STEPS_PER_CHECK, recipe.rounds)
        for step in range(first, last):
            inputs, targets = gather(rows[rng.integers(len(rows), size=(recipe.members, recipe.batch_size))])
            forward = network.run(network.layers(network.weights), inputs, compute.dtype)
            by_output = loss_gradient(forward.outputs, targets) / recipe.batch_size
            forward.weight_gradient(by_output, gradient_layers)
            adam.step(
                gradient, recipe.learning_rate * min(1.0, 2 * (1 - step / recipe.rounds)), _WEIGHT_DECAY
            )
        errors = (network(held_inputs)[..., :size] - held_targets[:, :size]).square().nanmean((1, 2))
        # That error says nothing of categories, so with those the latest weights are kept.
        better = (errors.nan_to_num_(0.0) < 0.99 * best_errors) | (world.categories is not None)
        best_errors[better] = errors[better]
        for kept, latest in zip(
            chain(*network.layers(best)), chain(*network.layers(network.weights)), strict=True
        ):
            kept[better] = latest[better]
        stale = 0 if better.any() else stale + _STEPS_PER_CHECK
        journal.log(last, {"dynamics/held_out_error": float(errors.mean())})
        if journal.due() or last == recipe.rounds or stale >= patience:
            journal.save(last, state, {"stale": stale})

    elites = best_errors.argsort()[: math.ceil(recipe.members * 5 / 7)]
    network.weights.copy_(best)
    dynamics.network = network.subset(elites)
    return float(best_errors[elites].mean())


def with_more_openings(rows: Indices, records: Records, extra: int) -> Indices:
    """`rows`, then `extra` repeats of those that open an episode.

    Every episode must get going, but long ones log that so seldom that a short run would never learn it.
    """
    openings = rows[np.isin(rows, edge_rows(records)[0])]
    return np.concatenate([rows, np.resize(openings, extra)]) if len(openings) else rows
