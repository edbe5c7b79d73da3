"""Stand-ins for the data, as inputs to the dynamics. They are made from noised values, and from no record."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from pdmbrl.models.release import Release
from pdmbrl.models.wandering import action_noise, noised_episodes, noised_prior_actions
from pdmbrl.models.world import Simulator
from pdmbrl.privacy.updates import Probes

_SETTLING_STEPS, _WANDERING_STEPS = 12, 256
# In spreads from the centre.
_FURTHEST = 4.0
_EXPLORED_SHARE = 0.4


def training_probes(release: Release, explored: Tensor | None = None) -> Probes:
    """Broad ones, for a model that is still learning. Its own long rollouts would miss most of the data."""
    return Probes(_mixed(partial(_settled, release), explored), release.simulator.spaces.target_dim)


def fitted_probes(release: Release, explored: Tensor | None = None) -> Probes:
    """Narrow ones: where the noised prior goes in the fitted model."""
    return Probes(_mixed(partial(_wandered, release), explored), release.simulator.spaces.target_dim)


def _mixed(make: Callable[[int, int], Tensor], explored: Tensor | None) -> Callable[[int, int], Tensor]:
    """With some inputs `explored` in a simulator, so that noise does not undo what was learned there."""
    if explored is None:
        return make

    def inputs(count: int, seed: int) -> Tensor:
        found, generator = make(count, seed), torch.Generator().manual_seed(seed)
        places = torch.randperm(count, generator=generator)[: int(_EXPLORED_SHARE * count)]
        found[places] = explored[torch.randint(len(explored), places.shape, generator=generator)]
        return found

    return inputs


def _settled(release: Release, count: int, seed: int) -> Tensor:
    """Gaussian states with the data's correlations, each moved on by a few steps of the noised prior."""
    world, clone = release.simulator, release.behaviour.clone
    assert clone is not None
    generator, device = torch.Generator(world.device).manual_seed(seed), world.device
    if world.schema.is_plain:
        white = torch.randn(count, world.observation_dim, generator=generator, device=device)
        size = len(clone.whitening)
        white[:, :size] = torch.linalg.solve(clone.whitening, white[:, :size].T).T
        observations = world.observations.restore(white)
    else:
        observations = world.reset(count, generator)
    noise, steps = action_noise(release, observations), torch.arange(count, device=device) % _SETTLING_STEPS
    for step in range(_SETTLING_STEPS - 1):
        actions = noised_prior_actions(release, observations, noise, generator)
        reached = world.step(observations, actions, generator).next_observations
        goes_on = (step < steps) & (world.observations(reached).abs().amax(1) < _FURTHEST)
        observations = torch.where(goes_on[:, None], reached, observations)
    return _inputs(world, observations, noised_prior_actions(release, observations, noise, generator))


def _wandered(release: Release, count: int, seed: int) -> Tensor:
    world = release.simulator
    generator, rollouts = torch.Generator(world.device).manual_seed(seed), -(-count // _WANDERING_STEPS)
    noise = action_noise(release, world.reset(2 * rollouts, generator))
    return _inputs(world, *noised_episodes(release, 2 * rollouts, _WANDERING_STEPS, generator, noise))[
        : 2 * count : 2
    ]


def _inputs(world: Simulator, observations: Tensor, actions: Tensor) -> Tensor:
    assert world.dynamics is not None
    return world.dynamics.inputs(world.observations(observations), world.actions(actions))
