"""A world model fitted without noise, as MOPO (Yu et al., 2020) fits it. None of this is private."""

import math
from itertools import chain

import numpy as np
import torch

from pdmbrl.common.console import track
from pdmbrl.common.state import load_into, prefixed
from pdmbrl.config.recipe import ExactRecipe
from pdmbrl.models.dynamics import likelihood_gradient
from pdmbrl.models.world import WorldModel
from pdmbrl.nets.adam import Adam
from pdmbrl.privacy.units import Indices
from pdmbrl.runs.journal import Journal
from pdmbrl.world.fitting import WorldFitter
from pdmbrl.world.objectives import edge_rows
from pdmbrl.world.records import Records
from pdmbrl.world.scaling import set_scalers

_HOLD_OUT = 1000
_STEPS_PER_CHECK = 500
_WEIGHT_DECAY = 0.05


def fit_exact_scalers(world: WorldModel, records: Records, seed: int) -> None:
    """Plain means and deviations of up to 200,000 transitions."""
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(records.data.has_next))[:200_000]
    values = np.concatenate(records.outcomes(rows), 1, dtype=np.float64)
    centres, scales = values.mean(0), values.std(0)
    set_scalers(world, centres, np.where(scales > 1e-6 * np.abs(centres), scales, 0.0))


def fit_ensemble(world: WorldModel, records: Records, recipe: ExactRecipe, fitter: WorldFitter) -> float:
    """Train by likelihood until no member improves on held-out steps, and keep five sevenths as elites.

    Returns the elites' mean squared error on those steps, in variances of the targets.
    """
    compute, seed, journal = fitter.compute, fitter.seed, Journal(fitter.folder, "dynamics")
    generator = torch.Generator().manual_seed(seed)
    dynamics = fitter.initial_dynamics(world.spaces, recipe.members, recipe.hidden, generator, gain=0.1)
    world.dynamics, network = dynamics.to(compute.device), dynamics.network
    gather = records.transitions(world)
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(records.data.has_next))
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
            by_output = likelihood_gradient(forward.outputs, targets) / recipe.batch_size
            forward.weight_gradient(by_output, gradient_layers)
            adam.step(
                gradient, recipe.learning_rate * min(1.0, 2 * (1 - step / recipe.rounds)), _WEIGHT_DECAY
            )
        errors = (network(held_inputs).chunk(2, -1)[0] - held_targets).square().mean((1, 2))
        better = errors < 0.99 * best_errors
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
