"""Pre-training the dynamics on a public simulator and public logs. Nothing here reads a private record."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from pdmbrl.common.console import track
from pdmbrl.common.state import load_into, prefixed
from pdmbrl.config.recipe import PolicyRecipe, PretrainingRecipe
from pdmbrl.data.trajectories.dataset import Trajectories
from pdmbrl.models.clone_rollouts import explains_little
from pdmbrl.models.policy import Policy
from pdmbrl.models.release import Release
from pdmbrl.models.world import Simulator
from pdmbrl.nets.adam import Adam
from pdmbrl.runs.folder import RunFolder
from pdmbrl.runs.journal import Journal
from pdmbrl.stages.shared.coding import coded
from pdmbrl.stages.shared.examples import dynamics_gradient, examples, on_device
from pdmbrl.stages.shared.simulating import noised_clone, noised_policy, simulate
from pdmbrl.tasks.task import Task

_UPDATES_PER_CHECK, _MOST_LOGGED_STEPS = 500, 2_000_000
# The share of the updates that comes before the last exploration, and of those over which the rate falls to
# nothing before each, so that the driving policy learns in a model that has settled.
_EXPLORING_SHARE, _SETTLING_SHARE = 0.54, 0.03
_KEPT_INPUTS, _TRIAL_STEPS = 16_384, 4096


@dataclass(frozen=True)
class PublicSources:
    simulator: Task | None = None
    logs: Trajectories | None = None
    explore: Callable[[Release, PolicyRecipe, Journal, int], Policy] | None = None
    """Learns a policy to drive the simulator, from a seed, in the model as it stands."""


def pretrain(
    release: Release, sources: PublicSources, recipe: PretrainingRecipe, folder: RunFolder | None, seed: int
) -> Tensor | None:
    """Fit the dynamics in place. The scalers and the clone are noised already, so this is free.

    Returns a sample of the simulated inputs [rows, in], if policies drove them beyond the logs' states.
    """
    world = release.simulator
    assert world.dynamics is not None
    network, journal = world.dynamics.network, Journal(folder, "pretraining")
    adam, done = Adam(network.weights), 0
    state = {"weights": network.weights, **prefixed("adam", adam.state)}
    if saved := journal.restore():
        done = saved[0]
        load_into(state, saved[1])
        if done == recipe.updates:
            return saved[1]["explored"].to(world.device) if "explored" in saved[1] else None
    if recipe.explorations and not _logs_are_random(release, sources, recipe, seed):
        # The policy will stay near the clone, and so near the clone's steps.
        recipe = replace(recipe, explorations=0)
    found = _examples(world, coded(sources.logs, world.observations)) if sources.logs else []
    logged = sum(len(inputs) for inputs, _ in found)
    loss_gradient = dynamics_gradient(world, "huber")
    gradient = torch.zeros_like(network.weights)
    layers, gradient_layers = network.layers(network.weights), network.layers(gradient)
    for phase, (start, end) in enumerate(pairwise(_phase_edges(recipe))):
        if sources.simulator:
            found += _examples(world, _simulated(release, sources, recipe, folder, phase, seed + phase))
        inputs, targets = map(torch.cat, zip(*found, strict=True))
        found = [(inputs, targets)]
        if phase and end == recipe.updates:
            rows = np.random.default_rng(seed).integers(logged, len(inputs), size=_KEPT_INPUTS)
            state["explored"] = inputs[torch.from_numpy(rows).to(world.device)]
        for first in track(range(max(start, done), end, _UPDATES_PER_CHECK), "pre-training"):
            rng, last = np.random.default_rng([seed, first]), min(first + _UPDATES_PER_CHECK, end)
            for update in range(first, last):
                batch = torch.from_numpy(rng.integers(len(inputs), size=recipe.batch_size)).to(world.device)
                forward, wanted = network.run(layers, inputs[batch], world.products), targets[batch]
                by_output = loss_gradient(forward.outputs, wanted)
                forward.weight_gradient(by_output.div_(recipe.batch_size), gradient_layers)
                adam.step(gradient, _rate(recipe, update, end))
            if last == end or journal.due():
                journal.save(last, state, {})
    return state.get("explored")


def _logs_are_random(release: Release, sources: PublicSources, recipe: PretrainingRecipe, seed: int) -> bool:
    """By the clone alone, which pre-training leaves as it is, so that a resumed run finds the same."""
    assert sources.simulator is not None
    world = release.simulator
    count = min(_TRIAL_STEPS, recipe.simulator_steps)
    steps = simulate(world, sources.simulator, noised_clone(release, seed), count, seed)
    return explains_little(release, on_device(steps.observations, world))


def _phase_edges(recipe: PretrainingRecipe) -> list[int]:
    """In updates. The first phase has the clone's steps, and each of the others adds a policy's."""
    edges = np.linspace(0, _EXPLORING_SHARE * recipe.updates, recipe.explorations + 1)
    return [*map(int, edges), recipe.updates]


def _rate(recipe: PretrainingRecipe, update: int, end_of_phase: int) -> float:
    settling = (end_of_phase - update) / (_SETTLING_SHARE * recipe.updates)
    factor = min(1.0, settling) if end_of_phase < recipe.updates else 1.0
    return factor * recipe.learning_rate * (1 - update / recipe.updates)


def _simulated(
    release: Release,
    sources: PublicSources,
    recipe: PretrainingRecipe,
    folder: RunFolder | None,
    phase: int,
    seed: int,
) -> Trajectories:
    """The same steps after a resume, since each driving policy has a checkpoint."""
    assert sources.simulator is not None
    world = release.simulator
    if phase:
        assert sources.explore and recipe.policy
        drive = noised_policy(
            world,
            sources.explore(release, recipe.policy, Journal(folder, f"exploration_{phase}"), seed),
            seed,
        )
    else:
        drive = noised_clone(release, seed, holds_noise=bool(recipe.explorations))
    return simulate(
        world, sources.simulator, drive, recipe.simulator_steps // (recipe.explorations + 1), seed
    )


def _examples(world: Simulator, data: Trajectories) -> list[tuple[Tensor, Tensor]]:
    """Of coded steps: pairs of the dynamics' inputs and targets, [examples, ...]."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(data.has_next))[:_MOST_LOGGED_STEPS]
    return [examples(world, data, rows, external) for external in {False, world.has_external}]
