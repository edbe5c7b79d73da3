"""The geometry of the page's plots. The template draws them, so that every label in them stays text."""

import math
from dataclasses import dataclass

from pdmbrl.models.judgement import Figures
from pdmbrl.privacy.attacks import AttackLimit


@dataclass(frozen=True)
class GainPlot:
    """Places along an axis from 0 to 100."""

    zero: float
    low: float
    gain: float
    high: float


def gain_plot(figures: Figures) -> GainPlot | None:
    low, high = figures.gain_low, figures.gain_high
    if figures.gain is None or not -math.inf < low < high < math.inf:
        return None
    reach = 1.15 * max(abs(low), abs(high))
    return GainPlot(*(round(50 + 50 * value / reach, 1) for value in (0.0, low, figures.gain, high)))


def attack_curve(limit: AttackLimit) -> str:
    """SVG points in a square of 100: the most members that a test can find, against its false alarms."""
    alarms = [(step / 80) ** 2 for step in range(81)]
    return " ".join(f"{100 * x:.2f},{100 - 100 * limit.members_found(x):.2f}" for x in alarms)
