"""What can be told to fail before a reward's fit spends anything. The messages are for the data's holder."""

import math
from dataclasses import replace

import numpy as np

from pdmbrl.common.errors import UserError
from pdmbrl.config.limits import check_network
from pdmbrl.config.train import PrivacyConfig
from pdmbrl.data.preferences.pairs import ItemPairs, Preferences
from pdmbrl.privacy.gate import Gate
from pdmbrl.privacy.randomness import Randomness
from pdmbrl.privacy.units import Indices
from pdmbrl.rewards.features import check_item_table
from pdmbrl.rewards.methods import Method
from pdmbrl.rewards.recipe import ModelRecipe
from pdmbrl.rewards.spending import most_lenient_names
from pdmbrl.rewards.survey import LIST_THE_ITEMS, reward_shape

# A name that is this many deviations of its noise short passes about one time in a thousand.
_HOPELESS = 3.0


def check_sizes(pairs: Preferences, model: ModelRecipe, method: Method) -> None:
    if not isinstance(pairs, ItemPairs):
        if (shape := reward_shape(pairs, model)).hidden:
            check_network("hidden and the number of features", (shape.inputs, *shape.hidden, 1))
    elif model.items is not None:
        check_item_table(pairs, len(model.items))
    elif not method.hides_records:
        check_item_table(pairs, len(np.unique(np.concatenate(pairs.sides()))))


def check_names_can_pass(pairs: ItemPairs, owners: Indices, method: Method, privacy: PrivacyConfig) -> None:
    """`owners` [pairs] are the units. It takes two names to compare."""
    if privacy.epsilon == math.inf:
        return
    plan = most_lenient_names(method, privacy, int(owners.max()) + 1)
    codes = np.unique(np.concatenate(pairs.sides()), return_inverse=True)[1]
    exact = Gate(
        pairs,
        {"items": replace(plan.plan, name="hopeless", noise_multiplier=0.0)},
        1.0,
        Randomness(privacy.noise_seed),
    )
    votes = exact.noised_votes("items", codes, np.tile(owners, 2), plan.most)[1]
    if (votes > plan.threshold - _HOPELESS * plan.plan.noise_multiplier).sum() < 2:
        raise UserError(
            f"The item names are too rare to release at this epsilon, so nothing was spent. {LIST_THE_ITEMS}"
        )
