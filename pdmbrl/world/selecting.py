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


def episode_leads(
    world: WorldModel, records: Records, mechanisms: Mechanisms, journal: Journal
) -> Floats | None:
    """[episodes]: each one's standardised mean reward, less a good one's. None unless the logs are mixed."""
    (worths, within), good = _episode_rewards(world, records), None
    if saved := journal.restore():
        good = saved[2]["good"]
    else:
        spread_within = mechanisms.means("mixture").ask([records.unit_means(within)[:, None]], 1.0)[0]
        if spread_within < _MOST_SPREAD_WITHIN:
            span, search = (-_FURTHEST_WORTH, _FURTHEST_WORTH), mechanisms.means("good_episodes")
            good = quantile(worths, records.episode_units, _GOOD_QUANTILE, span, search)
        journal.save(0, {}, {"good": good})
    return None if good is None else worths - good


def fit_selective_prior(
    world: WorldModel, records: Records, recipe: WorldRecipe, leads: Floats, lender: Lender
) -> None:
    """In place, on the prior's own rounds and then on lent ones. `leads` are the `episode_leads`."""
    assert world.prior is not None
    assert recipe.prior is not None
    assert recipe.selecting is not None
    cloning, by_row = prior_objective(world, records, None), np.repeat(leads, records.data.lengths)

    def gather(rows: Indices) -> tuple[Tensor, Tensor]:
        inputs, choices = cloning.gather(rows)
        return torch.cat([inputs, on_device(by_row[rows], world).float()[..., None]], -1), choices

    inputs, *_, outputs = world.prior.network.sizes
    conditioned = world.prior.network.resized(inputs + 1, outputs)
    objective = Objective(cloning.units, gather, cloning.gradient)
    lender.trainer("prior", recipe.prior).fit(conditioned, objective, Journal(lender.folder, "prior"))
    lender.train("selecting", conditioned, recipe.selecting.prior, objective)
    # A good episode's lead is 0, so that input adds nothing.
    world.prior.network = conditioned.resized(inputs, outputs)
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
