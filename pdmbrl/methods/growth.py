"""How a privately trained network grows with the data and the budget."""

import math
from dataclasses import replace
from itertools import pairwise

from pdmbrl.config.recipe import NetworkRecipe
from pdmbrl.methods.problem import Cohort

# The sizes that `grown` starts from were tuned on 1,000 units at epsilon = 8.
USUAL_SIGNAL = Cohort(1000, 8.0).signal_to_noise
_LARGEST_GROWTH, _DEEP_FROM = 12.0, 4.0
# With no noise to outweigh, it is the data alone that limits a network.
_UNITS_PER_GROWTH = 250
# Rows times weights, over all rounds: about eight minutes on one core.
_MOST_WORK = 2.5e12
_FEWEST_ROWS = 64


def growth(cohort: Cohort, share: float, usual_share: float) -> float:
    """The signal-to-noise ratio that `share` of the budget buys, as a multiple of the tuned one."""
    ratio = cohort.signal_to_noise / USUAL_SIGNAL * math.sqrt(share / usual_share)
    return min(ratio, _LARGEST_GROWTH, max(1.0, cohort.count / _UNITS_PER_GROWTH))


def grown(
    recipe: NetworkRecipe,
    cohort: Cohort,
    units_per_round: int,
    factor: float,
    ends: tuple[int, int],
    least_hidden: tuple[int, ...] = (),
) -> NetworkRecipe:
    """`recipe`, which has two hidden layers, for that `factor` of `growth`. `ends`: its inputs and outputs.

    Noise grows with the number of weights, so a weak signal shrinks the network. A strong one is wasted on
    small rounds, since sampling amplifies privacy little once a round's noise is under its clip norm.
    """
    depth = 3 if factor >= _DEEP_FROM else 2
    width = recipe.hidden[0] * max(factor, 0.1) ** 0.3 / math.sqrt(depth - 1)
    hidden = (16 * max(1, round(width / 16)),) * depth
    hidden = max(hidden, least_hidden, key=sum)
    longer = math.sqrt(max(factor, 1.0))
    rounds, units = 10 * round(recipe.rounds * longer / 10), units_per_round * longer**1.2
    weights = recipe.members * sum(a * b for a, b in pairwise((ends[0], *hidden, ends[1])))
    affordable_rows = 32 * int(_MOST_WORK / (weights * rounds * units) / 32)
    return replace(
        recipe,
        hidden=hidden,
        rounds=rounds,
        sampling_rate=cohort.sampling_rate(units),
        batch_size=min(recipe.batch_size, max(_FEWEST_ROWS, affordable_rows)),
        # More steps of one length would only wander further.
        learning_rate=round(recipe.learning_rate / math.sqrt(longer), 3),
    )
