"""The geometry of the page's plots. The template draws them, so that every label in them stays text."""

import math
from dataclasses import dataclass

from pdmbrl.models.judgement import Judgement


@dataclass(frozen=True)
class GainPlot:
    """Places along an axis from 0 to 100."""

    zero: float
    low: float
    gain: float
    high: float


def gain_plot(judgement: Judgement) -> GainPlot | None:
    low, high = judgement.gain_low, judgement.gain_high
    if judgement.gain is None or not -math.inf < low < high < math.inf:
        return None
    reach = 1.15 * max(abs(low), abs(high))
    return GainPlot(*(round(50 + 50 * value / reach, 1) for value in (0.0, low, judgement.gain, high)))


def attack_limit(epsilon: float, delta: float) -> str:
    """SVG points in a square of 100: the most members that a test can find, against its false alarms."""
    alarms = (0.0, (1 - delta) / (1 + math.exp(min(epsilon, 50))), 1 - delta, 1.0)
    return " ".join(f"{100 * x:.2f},{100 - 100 * members_found(epsilon, delta, x):.2f}" for x in alarms)


def members_found(epsilon: float, delta: float, alarms: float) -> float:
    factor = math.exp(min(epsilon, 50))
    return min(1.0, factor * alarms + delta, 1 - (1 - alarms - delta) / factor)
