"""From guesses about canaries to a lower bound on epsilon (Steinke, Nasr and Jagielski, 2023)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special, stats

CONFIDENCE = 0.95
# The guessing rule, fixed before any score is seen: this share of the canaries, those with the highest
# scores, are guessed to be in; as many with the lowest, out; the rest get no guess.
GUESSED_SHARE = 0.1


@dataclass(frozen=True)
class CanaryResult:
    canaries: int
    guesses: int
    correct: int
    epsilon_lower_bound: float


def judge(scores: NDArray[np.float64], included: NDArray[np.bool_], delta: float) -> CanaryResult:
    """Guess from `scores` [canaries] which were `included`, each by its own fair coin."""
    each_side = max(1, int(GUESSED_SHARE * len(scores)))
    order = np.argsort(scores, kind="stable")
    correct = int(included[order[-each_side:]].sum() + (~included[order[:each_side]]).sum())
    bound = epsilon_lower_bound(len(scores), 2 * each_side, correct, delta)
    return CanaryResult(len(scores), 2 * each_side, correct, bound)


def p_value(canaries: int, guesses: int, correct: int, epsilon: float, delta: float) -> float:
    """At most this is the chance of so many correct guesses if (`epsilon`, `delta`) holds."""
    best_guesser = stats.binom(guesses, special.expit(epsilon))
    shortfalls = np.arange(1, correct + 1)
    near_misses = np.cumsum(best_guesser.pmf(correct - shortfalls)) / shortfalls
    return min(1.0, float(best_guesser.sf(correct - 1) + 2 * canaries * delta * near_misses.max(initial=0.0)))


def epsilon_lower_bound(canaries: int, guesses: int, correct: int, delta: float) -> float:
    """The largest epsilon that the guesses rule out, at 95% confidence."""

    def excess(epsilon: float) -> float:
        return p_value(canaries, guesses, correct, epsilon, delta) - (1 - CONFIDENCE)

    return 0.0 if excess(0.0) >= 0 else float(optimize.brentq(excess, 0.0, 30.0))
