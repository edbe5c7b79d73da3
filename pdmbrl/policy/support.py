"""Where the logs have support, as the released parts show it, and how hard a policy is held there."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from pdmbrl.models.clone_rollouts import action_noise, clone_rollouts
from pdmbrl.models.release import Release

_EPISODES, _STEPS, _FEWEST_ROWS = 128, 128, 8192
# In spreads of reward a step, for an action that is one of the clone's spreads from its own.
_LEAST_ANCHOR = 0.006
# An error far past this, in spreads of what is predicted, is mostly the world's own chance.
_ERROR_OF_CHANCE = 0.3
# The drift at which the anchor of a single action has doubled.
_BEARABLE_DRIFT = 90.0


class Support(NamedTuple):
    """Steps of the clone in the model, [rows, ...], with noise of its `spread` in half-ranges."""

    observations: Tensor
    actions: Tensor
    spread: float


@torch.no_grad()
def support(release: Release, generator: torch.Generator) -> Support:
    steps = min(_STEPS, release.simulator.horizon)
    episodes = max(_EPISODES, _FEWEST_ROWS // steps)
    spread = action_noise(release, clone_rollouts(release, episodes, steps, generator)[0])
    return Support(*clone_rollouts(release, episodes, steps, generator, spread), spread)


def drift(release: Release) -> float:
    """How much of the model's faults a policy can exploit: its error, over all the actions of an episode."""
    world, error = release.simulator, release.findings.error
    # A policy may outlast the logs, up to the horizon.
    steps = math.sqrt(world.horizon * ((error and error.logged_length) or world.horizon))
    fault = _ERROR_OF_CHANCE * (error.mean / (error.mean + _ERROR_OF_CHANCE) if error else 1.0)
    return fault * steps * len(world.schema.actions)


def usual_anchor(release: Release, spread: float) -> float:
    """Firmer on narrow logs, with the model's `drift`, and with more actions, which critics resolve worse."""
    actions = len(release.simulator.schema.actions)
    return _LEAST_ANCHOR * (actions + (drift(release) / _BEARABLE_DRIFT) ** 3) / spread**2
