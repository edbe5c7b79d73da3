"""Non-private MOPO (Yu et al., 2020). It reads the raw data wherever the original does."""

import math

import numpy as np
import torch
from torch import Tensor

from pdmbrl.common.compute import Compute
from pdmbrl.common.console import track
from pdmbrl.common.state import load_into, prefixed
from pdmbrl.config.recipe import MopoRecipe
from pdmbrl.models.dynamics import Dynamics, likelihood_gradient
from pdmbrl.models.world import WorldModel
from pdmbrl.nets.adam import Adam
from pdmbrl.nets.mlp import EnsembleMLP
from pdmbrl.policy.rollouts import RewardSignal
from pdmbrl.policy.training import Experience
from pdmbrl.privacy.units import Indices
from pdmbrl.runs.journal import Journal
from pdmbrl.world.objectives import edge_rows
from pdmbrl.world.records import Records, on_device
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


def fit_ensemble(
    world: WorldModel, records: Records, recipe: MopoRecipe, compute: Compute, seed: int, journal: Journal
) -> None:
    """Train by likelihood until no member improves on held-out steps, and keep five sevenths as elites."""
    sizes = (world.observation_dim + world.spaces.action_dim, *recipe.hidden, 2 * world.spaces.target_dim)
    network = EnsembleMLP(recipe.members, sizes, "silu", torch.Generator().manual_seed(seed), 0.1)
    world.dynamics = Dynamics(network).to(compute.device)
    gather = records.transitions(world)
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(records.data.has_next))
    split = min(_HOLD_OUT, max(1, len(rows) // 5))
    (held_inputs, held_targets), rows = gather(rows[:split]), rows[min(split, len(rows) - 1) :]
    rows = _with_more_openings(rows, records, len(rows) // 8)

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
        _copy_members(network.layers(best), network.layers(network.weights), better, better)
        stale = 0 if better.any() else stale + _STEPS_PER_CHECK
        journal.log(last, {"dynamics/held_out_error": float(errors.mean())})
        if journal.due() or last == recipe.rounds or stale >= patience:
            journal.save(last, state, {"stale": stale})

    elites = best_errors.argsort()[: math.ceil(recipe.members * 5 / 7)]
    world.dynamics = Dynamics(EnsembleMLP(len(elites), sizes)).to(compute.device)
    kept = world.dynamics.network
    _copy_members(kept.layers(kept.weights), network.layers(best), torch.arange(len(elites)), elites)


def _with_more_openings(rows: Indices, records: Records, extra: int) -> Indices:
    """`rows`, then `extra` repeats of those that open an episode.

    Every episode must get going, but long ones log that so seldom that a short run would never learn it.
    """
    openings = rows[np.isin(rows, edge_rows(records)[0])]
    return np.concatenate([rows, np.resize(openings, extra)]) if len(openings) else rows


def _copy_members(
    to: list[tuple[Tensor, Tensor]], source: list[tuple[Tensor, Tensor]], places: Tensor, members: Tensor
) -> None:
    for (weight, bias), (source_weight, source_bias) in zip(to, source, strict=True):
        weight[places], bias[places] = source_weight[members], source_bias[members]


def logged_experience(
    world: WorldModel, records: Records, reward: RewardSignal, discount: float
) -> Experience:
    data = records.data
    usable = np.flatnonzero(data.has_next | data.terminated)
    origins = _with_more_openings(usable, records, len(usable) // 2)

    def draw(pool: Indices, count: int, generator: torch.Generator) -> Indices:
        places = torch.randint(len(pool), (count,), generator=generator, device=world.device)
        drawn: Indices = pool[places.cpu().numpy()]
        return drawn

    def starts(count: int, generator: torch.Generator) -> Tensor:
        return on_device(data.observations[draw(origins, count, generator)], world)

    def rows(count: int, generator: torch.Generator) -> Tensor:
        drawn = draw(usable, count, generator)
        columns = (data.observations, data.actions, data.terminated, data.next_observations)
        observations, actions, terminated, following = (on_device(column[drawn], world) for column in columns)
        if reward.learned:
            rewards = reward.learned(observations, actions)
        else:
            assert data.rewards is not None
            rewards = on_device(data.rewards[drawn], world)
        gains = torch.stack([reward.standardised(rewards, terminated, discount), discount * ~terminated], 1)
        return torch.cat(
            [world.observations(observations), world.actions(actions), gains, world.observations(following)],
            1,
        )

    return Experience(starts, rows)
