"""An ensemble fitted without noise, as MOPO (Yu et al., 2020) fits it. None of this is private."""

import math
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import torch

from pdmbrl.common.console import track
from pdmbrl.common.state import load_into, prefixed
from pdmbrl.config.recipe import ExactRecipe
from pdmbrl.models.parts import Part
from pdmbrl.models.rebuilding import network_part
from pdmbrl.models.world import Simulator
from pdmbrl.nets.adam import Adam
from pdmbrl.privacy.budget import Request
from pdmbrl.privacy.gate import Gate
from pdmbrl.stages.shared.examples import dynamics_gradient, transitions
from pdmbrl.stages.shared.networks import initial_dynamics
from pdmbrl.stages.shared.records import Records
from pdmbrl.stages.shared.rows import with_more_openings
from pdmbrl.stages.stage import Given, Parts, Stage

_HOLD_OUT = 1000
_STEPS_PER_CHECK = 500
_WEIGHT_DECAY = 0.05


@dataclass(frozen=True)
class ExactDynamics(Stage, gives="dynamics"):
    ensemble: ExactRecipe
    stochastic: bool = False
    """Whether the simulator draws the numbers that are truly uncertain."""

    def requests(self) -> list[Request]:
        return []

    def fit(self, gate: Gate[Records], earlier: Parts) -> Part:
        dynamics = initial_dynamics(self.ensemble.members, self.ensemble.hidden, 0.1, earlier)
        world = replace(earlier.release.simulator, dynamics=dynamics, samples=self.stochastic)
        error = _fit_ensemble(world, gate.records, self.ensemble, earlier.given)
        return network_part(dynamics, samples=self.stochastic, held_out_error=error)

    def untrained(self, earlier: Parts) -> Part:
        return network_part(initial_dynamics(self.ensemble.members, self.ensemble.hidden, 0.1, earlier))


def _fit_ensemble(world: Simulator, records: Records, recipe: ExactRecipe, given: Given) -> float:
    """Train by likelihood until no member improves on held-out steps, and keep five sevenths as elites.

    Returns the elites' mean squared error on those steps, in variances of the targets.
    """
    assert world.dynamics is not None
    compute, seed, journal = given.compute, given.seed, given.journal("dynamics")
    dynamics, network = world.dynamics, world.dynamics.network
    gather = transitions(world, records.data)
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
