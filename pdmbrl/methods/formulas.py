"""How a preset's values follow the task and the count.

Each formula is continuous and monotone, but for its rounding.
"""

from itertools import pairwise

from pdmbrl.methods.facts import NoisedCount, TaskFacts

# The presets give their sizes for 1,000 units at epsilon = 8, and for a network of this many inputs.
_USUAL_SIGNAL, _USUAL_INPUTS = NoisedCount(1000, 8.0).signal, 23
_LEAST_GROWTH, _MOST_GROWTH, _UNITS_PER_GROWTH = 0.1, 12.0, 250
_MOST_WIDTH = 256
# Rows times weights, over all rounds: about eight minutes on one core.
_MOST_WORK, _FEWEST_ROWS = 2.5e12, 64
_ROLLOUT_VALUES, _BUFFER_VALUES = 1 << 24, 1 << 25


def growth(count: NoisedCount, share: float) -> float:
    """g: the signal that `share` of the budget buys, over the usual one. Few units limit it too."""
    ratio = count.signal * float(share**0.5) / _USUAL_SIGNAL
    return max(_LEAST_GROWTH, min(ratio, _MOST_GROWTH, max(1.0, count.units / _UNITS_PER_GROWTH)))


def width(usual: int, inputs: int, growth: float) -> int:
    """Noise grows with the number of weights, so a weak signal gets a narrow layer."""
    found = usual * (inputs / _USUAL_INPUTS) ** 0.4 * growth**0.3
    return min(_MOST_WIDTH, 16 * max(1, round(float(found) / 16)))


def rounds(usual: int, growth: float) -> int:
    return 10 * round(usual * float(max(growth, 1.0) ** 0.5) / 10)


def units_per_round(usual: int, growth: float) -> float:
    """Sampling amplifies privacy little once a round's noise is under its clip norm."""
    return usual * float(max(growth, 1.0) ** 0.6)


def step_size(usual: float, growth: float) -> float:
    """More steps of one length would only wander further."""
    return round(usual / float(max(growth, 1.0) ** 0.25), 3)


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


def rollouts(most: int, steps: int, task: TaskFacts) -> int:
    """Side by side, for that many `steps` at once. The wider a step is, the fewer fit in memory."""
    return max(1, min(most, _ROLLOUT_VALUES // (task.step_inputs * steps)))


def buffer_size(most: int, task: TaskFacts) -> int:
    return min(most, _BUFFER_VALUES // task.step_inputs)
