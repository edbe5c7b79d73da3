"""The model's own idea of the data, as inputs to its dynamics. It uses noised weights, and no record."""

from functools import partial

import torch
from torch import Tensor

from pdmbrl.models.world import WorldModel
from pdmbrl.privacy.updates import Probes

_STEPS = 192
# Rollouts miss some of the data, and all of it while the model is new. Gaussian inputs stand in for that.
_GAUSSIAN_SHARE = 0.25


def training_probes(world: WorldModel) -> Probes:
    return Probes(partial(_inputs, world, _GAUSSIAN_SHARE), world.spaces.target_dim)


def fitted_probes(world: WorldModel) -> Probes:
    return Probes(partial(_inputs, world, 0.0), world.spaces.target_dim)


def _inputs(world: WorldModel, gaussian_share: float, count: int, seed: int) -> Tensor:
    """[count, in] along rollouts of the noised prior."""
    assert world.dynamics is not None
    generator, rollouts = torch.Generator(world.device).manual_seed(seed), max(1, count // 32)
    noise = world.action_noise(world.reset(rollouts, generator))
    observations, actions = world.wander(rollouts, _STEPS, generator, noise)
    inputs = world.dynamics.inputs(world.observations(observations), world.actions(actions))
    inputs = inputs[torch.randint(len(inputs), (count,), generator=generator, device=world.device)]
    inputs[: int(count * gaussian_share)].normal_(generator=generator)
    return inputs
