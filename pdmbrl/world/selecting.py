"""Turning the prior toward the better episodes, where the logs mix behaviours of very different worth.

One clone of several behaviours does none of them well, and cloning the best episodes alone wastes most units.
So the prior learns from all of them with each episode's worth as a further input, which is then fixed at that
of a good episode (Emmons et al., 2022).
"""

import numpy as np
import torch
from torch import Tensor

from pdmbrl.config.recipe import WorldRecipe
from pdmbrl.models.world import WorldModel
from pdmbrl.nets.mlp import EnsembleMLP
from pdmbrl.privacy.statistics import Floats, quantile
from pdmbrl.privacy.units import Indices
from pdmbrl.privacy.updates import Objective
from pdmbrl.runs.journal import Journal
from pdmbrl.world.lending import Lender
from pdmbrl.world.objectives import prior_objective
from pdmbrl.world.records import Records, on_device
from pdmbrl.world.survey import Mechanisms

# Under one behaviour, most of the rewards' spread lies within episodes.
_MOST_SPREAD_WITHIN = 0.54
# Too few units show the very best episodes for a private network to learn them.
_GOOD_QUANTILE = 0.75
# In spreads of the reward.
_FURTHEST_WORTH = 3.0


def good_worth(world: WorldModel, records: Records, mechanisms: Mechanisms, journal: Journal) -> float | None:
    """A good episode's mean reward, standardised. None unless the logs are so mixed."""
    if saved := journal.restore():
        good: float | None = saved[2]["good"]
        return good
    (worths, within), good = _episode_rewards(world, records), None
    if mechanisms.means("mixture").ask([records.unit_means(within)[:, None]], 1.0)[0] < _MOST_SPREAD_WITHIN:
        span = (-_FURTHEST_WORTH, _FURTHEST_WORTH)
        good = quantile(
            worths, records.episode_units, _GOOD_QUANTILE, span, mechanisms.means("good_episodes")
        )
    journal.save(0, {}, {"good": good})
    return good


def fit_selective_prior(
    world: WorldModel, records: Records, recipe: WorldRecipe, good: float, lender: Lender
) -> None:
    """In place, on the prior's own rounds and then on lent ones."""
    assert world.prior is not None
    assert recipe.prior is not None
    assert recipe.selecting is not None
    cloning = prior_objective(world, records, None)
    leads = np.repeat(_episode_rewards(world, records)[0] - good, records.data.lengths)

    def gather(rows: Indices) -> tuple[Tensor, Tensor]:
        inputs, choices = cloning.gather(rows)
        return torch.cat([inputs, on_device(leads[rows], world).float()[..., None]], -1), choices

    inputs = world.prior.network.sizes[0]
    conditioned = _with_inputs(world.prior.network, inputs + 1)
    objective = Objective(cloning.units, gather, cloning.gradient)
    lender.trainer("prior", recipe.prior).fit(conditioned, objective, Journal(lender.folder, "prior"))
    lender.train("selecting", conditioned, recipe.selecting.prior, objective)
    # A good episode's lead is 0, so that input adds nothing.
    world.prior.network = _with_inputs(conditioned, inputs)
    world.is_selective = True


def _episode_rewards(world: WorldModel, records: Records) -> tuple[Floats, Floats]:
    """[episodes]: the standardised rewards' mean, and the share of their mean square that is variance."""
    data = records.data
    assert data.rewards is not None
    rewards = (data.rewards.astype(np.float64) - float(world.targets.centre[-1])) / float(
        world.targets.scale[-1]
    )
    means, squares = (np.add.reduceat(rewards**power, data.offsets[:-1]) / data.lengths for power in (1, 2))
    return means.clip(-_FURTHEST_WORTH, _FURTHEST_WORTH), 1 - means**2 / np.maximum(squares, 1e-12)


def _with_inputs(network: EnsembleMLP, inputs: int) -> EnsembleMLP:
    """A copy that has lost its last inputs, or has further ones that it ignores."""
    copy = EnsembleMLP(network.members, (inputs, *network.sizes[1:]), network.activation)
    copy.to(network.weights.device)
    for own, given in zip(copy.layers(copy.weights), network.layers(network.weights), strict=True):
        for part, values in zip(own, given, strict=True):
            rows = min(part.shape[1], values.shape[1])
            part[:, :rows] = values[:, :rows]
    return copy
