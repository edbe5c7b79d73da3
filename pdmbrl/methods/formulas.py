"""How a preset's values follow the task and the count.

Each formula is continuous and monotone, but for its rounding.
"""

import math
from dataclasses import replace
from itertools import pairwise

from pdmbrl.config.recipe import NetworkRecipe
from pdmbrl.methods.facts import NoisedCount, TaskFacts

# The presets give their sizes for 1,000 units at epsilon = 8, and for a network of this many inputs.
_USUAL_SIGNAL, _USUAL_INPUTS = NoisedCount(1000, 8.0).signal, 23
_LEAST_GROWTH, _MOST_GROWTH, _UNITS_PER_GROWTH = 0.1, 12.0, 250
_MOST_DETAIL, _UNITS_PER_DETAIL, _DETAIL_PER_LAYER = 40.0, 25, 6.3
# At this epsilon the noise has lost half of its say in how many units a round needs.
_LAX_EPSILON = 100.0
_MOST_WIDTH = 256
_LEAST_SHARE_OF_UNITS = 0.35
_USUAL_HORIZON, _UNKNOWN_HORIZON, _MOST_LENGTH = 1000, 200, 2.0
_MOST_CLONE_SHARE, _DOUBLING_NEED = 4.0, 0.03
# The chance is that of a task whose rule is unknown. A broad clone has this many inputs times outputs.
_SHARE_FOR_ENDINGS, _CHANCE_OF_ENDINGS, _BROAD_CLONE = 2.0, 0.35, 40
# In actions times usual horizons.
_INTRICATE, _HALF_COMPOUNDING = 2.0, 4.0
_SHORTEST_FORESIGHT = 26.0
# Rows times weights, over all rounds: about eight minutes on one core.
_MOST_WORK, _FEWEST_ROWS = 2.5e12, 64
_ROLLOUT_VALUES, _BUFFER_VALUES = 1 << 24, 1 << 25


def growth(count: NoisedCount, share: float) -> float:
    """g: the signal that `share` of the budget buys, over the usual one. Few units limit it too."""
    ratio = _signal_ratio(count, share)
    return max(_LEAST_GROWTH, min(ratio, _MOST_GROWTH, max(1.0, count.units / _UNITS_PER_GROWTH)))


def detail(task: TaskFacts, count: NoisedCount, share: float) -> float:
    """d: how fine a model the logs can pay for and the task can use. Only long episodes need a fine one."""
    affordable = min(_signal_ratio(count, share), _MOST_DETAIL, count.units / _UNITS_PER_DETAIL)
    return affordable * min(1.0, length(task)) ** 2


def _signal_ratio(count: NoisedCount, share: float) -> float:
    return count.signal * float(share**0.5) / _USUAL_SIGNAL


def layers(detail: float) -> int:
    return 2 + round(math.log(max(detail, 1.0), _DETAIL_PER_LAYER))


def without_spare_units(units: float, count: NoisedCount, detail: float) -> float:
    """A fine model's rounds are dear, and many units in each serve only to outweigh the noise."""
    laxity = 1 - _LAX_EPSILON / (_LAX_EPSILON + count.epsilon)
    return units / float(max(detail, 1.0) ** (0.65 * laxity))


def length(task: TaskFacts) -> float:
    """h: the horizon over the usual one. One that is yet to be measured is taken to be 200 steps."""
    return min(_MOST_LENGTH, (task.horizon or _UNKNOWN_HORIZON) / _USUAL_HORIZON)


def intricacy(task: TaskFacts) -> float:
    """Up to 1: episodes of thousands of actions come from a fine controller, and need a fine model."""
    return min(1.0, math.sqrt(len(task.schema.actions) * length(task) / _INTRICATE))


def width(usual: float, task: TaskFacts, growth: float, least: int) -> int:
    """Noise grows with the number of weights, so a weak signal gets a narrow layer."""
    found = float(usual * (task.step_inputs / _USUAL_INPUTS) ** 0.45 * growth**0.15)
    step = 16 if found > 48 else 4 if found < 24 else 8
    return min(_MOST_WIDTH, max(least, step * round(found / step)))


def rounds(usual: float, task: TaskFacts, growth: float) -> int:
    """Where steps have discrete chances, those soon make up the error, and further rounds gain nothing."""
    schema, long = task.schema, max(length(task), _UNKNOWN_HORIZON / _USUAL_HORIZON)
    found = usual * max(growth, 1.0) ** 0.15 * long**0.3
    if task.may_be_stochastic and (schema.categories or schema.action_groups or schema.outcome):
        found *= min(long, 1.0) ** 0.2
    return 10 * round(float(found) / 10)


def units_per_round(usual: int, growth: float) -> float:
    """Sampling amplifies privacy little once a round's noise is under its clip norm."""
    return usual * float(max(growth, 1.0) ** 0.45)


def thinned(network: NetworkRecipe, task: TaskFacts, count: NoisedCount) -> NetworkRecipe:
    """With fewer units a round, where noise would drown so many.

    The noise on their mean stays as it is, until the noise multiplier has fallen to about 4.
    """
    most = network.sampling_rate * count.units
    enough = 0.8 * count.signal * float((network.share / network.rounds) ** 0.5)
    units = max(enough, most * max(_LEAST_SHARE_OF_UNITS, float(length(task) ** 0.6)))
    return replace(network, sampling_rate=count.sampling_rate(units)) if units < most else network


def clone_share(least: float, task: TaskFacts, count: NoisedCount) -> float:
    """A wide task with long episodes falls back on its clone under a weak signal, so that gets more.

    So it does where one mistake can end a long episode, since no signal makes a model sure enough of that.
    """
    need = task.step_inputs * len(task.schema.actions) * length(task) / count.signal
    chance = 1.0 if task.ends_by_rule else _CHANCE_OF_ENDINGS * task.learns_endings
    breadth = min(1.0, task.step_inputs * task.schema.choice_dim / _BROAD_CLONE)
    for_endings = _SHARE_FOR_ENDINGS * chance * breadth * min(1.0, length(task)) ** 2
    return round(min(_MOST_CLONE_SHARE, least * (1 + need / _DOUBLING_NEED) + for_endings), 2)


def compounding(task: TaskFacts) -> float:
    """c, from 0 to 1: over thousands of actions, a model's small bias adds up to states that do not exist."""
    odds = (len(task.schema.actions) * length(task) / _HALF_COMPOUNDING) ** 6
    return round(odds / (1 + odds), 2)


def dynamics_share(least: float, task: TaskFacts, count: NoisedCount) -> float:
    """Where errors compound only a fine model is of use, and only a strong signal can buy one."""
    return round(least * (1 + 1.6 * compounding(task) * min(1.0, count.signal / _USUAL_SIGNAL)), 2)


def settled_share(task: TaskFacts, count: NoisedCount, least_share: float) -> float:
    """The model's own steps make the most of a weak signal. Under a strong one, they can make it diverge."""
    fineness = max(1.0, detail(task, count, dynamics_share(least_share, task, count)))
    return round(compounding(task) / math.sqrt(fineness), 2)


def discount(task: TaskFacts) -> float:
    """A long episode suggests short time steps. With more actions, the model's errors add up sooner."""
    foresight = 200 * float(length(task) ** 0.75 / len(task.schema.actions) ** 0.25)
    foresight *= min(1.0, _SHORTEST_FORESIGHT / foresight) ** compounding(task)
    return round(1 - 1 / max(foresight, 2.0), 3)


def patience(task: TaskFacts) -> float:
    """From a half to one: over short time steps, an action takes longer to show its worth."""
    return min(1.0, max(0.5, float(length(task) ** 0.43)))


def updates(usual: int, task: TaskFacts) -> int:
    return 750 * round(usual * patience(task) * float(len(task.schema.actions) ** 0.1) / 750)


def rows(most: int, widths: tuple[int, ...], gradients: float) -> int:
    """Rows for each of that many `gradients` of a network with these layer `widths`, within a time limit."""
    weights = sum(inputs * outputs for inputs, outputs in pairwise(widths))
    return min(most, max(_FEWEST_ROWS, 32 * int(_MOST_WORK / (weights * gradients) / 32)))


def scaled_by_inputs(least: int, most: int, task: TaskFacts) -> int:
    """From `least` at 4 inputs to `most` at the usual number, geometrically."""
    way = min(1.0, max(0.0, (task.step_inputs - 4) / (_USUAL_INPUTS - 4)))
    return 1000 * round(float(least * (most / least) ** way) / 1000)


def scales_share(task: TaskFacts, count: NoisedCount) -> float:
    """As much as makes the votes on the columns' scales stand clear of their noise, within limits."""
    columns = 2 * len(task.schema.observations) + 1
    return round(min(0.3, max(0.03, 25_000 * columns / count.signal**2)), 2)


def effects_share(count: NoisedCount) -> float:
    """The networks need only so much, so a strong signal goes mostly to what the logs show directly."""
    return min(1.5, max(0.15, 0.25 * float((count.signal / _USUAL_SIGNAL) ** 0.5)))


def rollouts(most: int, steps: int, task: TaskFacts) -> int:
    """Side by side, for that many `steps` at once. The wider a step is, the fewer fit in memory."""
    return max(1, min(most, _ROLLOUT_VALUES // (task.step_inputs * steps)))


def buffer_size(most: int, task: TaskFacts) -> int:
    return min(most, _BUFFER_VALUES // task.step_inputs)
