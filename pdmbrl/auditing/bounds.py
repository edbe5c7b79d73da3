"""From guesses about canaries in one run to a lower bound on epsilon.

One bound holds for any mechanism (Steinke, Nasr and Jagielski, 2023). The other tests a whole trade-off
curve, here the Gaussian one (Mahloujifar, Melis and Chaudhuri, 2024), and is far higher.
"""

from dataclasses import dataclass
from statistics import NormalDist

import dp_accounting
import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special, stats

CONFIDENCE = 0.95
# The guessing rule, fixed before any score is seen: this share of the canaries, those with the highest
# scores, are guessed to be in; as many with the lowest, out; the rest get no guess.
GUESSED_SHARE = 0.1
# Against a Gaussian curve, a few sure guesses say more than many.
_MOST_GAUSSIAN_GUESSES = 2000
_LARGEST_MU = 20.0
# The other tests of an audit of training have the rest of 5%.
_GAUSSIAN_LEVEL = 0.04


@dataclass(frozen=True)
class CanaryResult:
    canaries: int
    guesses: int
    correct: int
    epsilon_lower_bound: float


def judge(scores: NDArray[np.float64], included: NDArray[np.bool_], delta: float) -> CanaryResult:
    """Guess from `scores` [canaries] which were `included`, each by its own fair coin."""
    guesses, correct = _guess(scores, included, max(1, int(GUESSED_SHARE * len(scores))))
    return CanaryResult(
        len(scores), guesses, correct, epsilon_lower_bound(len(scores), guesses, correct, delta)
    )


def judge_gaussian(scores: NDArray[np.float64], included: NDArray[np.bool_], delta: float) -> CanaryResult:
    """As `judge`. The bound is the epsilon of the highest Gaussian curve that the guesses rule out."""
    guesses, correct = _guess(
        scores, included, min(max(1, int(GUESSED_SHARE * len(scores))), _MOST_GAUSSIAN_GUESSES)
    )
    low, high = 0.0, _LARGEST_MU
    for _ in range(20):
        middle = (low + high) / 2
        low, high = (middle, high) if rules_out(middle, len(scores), guesses, correct) else (low, middle)
    bound = float(dp_accounting.get_epsilon_gaussian(1 / low, delta)) if low else 0.0
    return CanaryResult(len(scores), guesses, correct, bound)


def rules_out(mu: float, canaries: int, guesses: int, correct: int) -> bool:
    """Whether mu-GDP leaves so many `correct` guesses too small a chance.

    Suppose that they had that chance. The curve ties the chance that one canary is guessed wrongly to the
    chance that it is guessed rightly, which forces some mass onto each lower score in turn. If more is forced
    than there is, the supposition fails.
    """
    normal = NormalDist()
    right, wrong = (_GAUSSIAN_LEVEL * part / canaries for part in (correct, guesses - correct))
    for score in range(correct - 1, -1, -1):
        forced = normal.cdf(normal.inv_cdf(right) - mu)
        if forced <= wrong:
            return False
        right, wrong = right + score / (guesses - score) * (forced - wrong), forced
        if right + wrong > guesses / canaries:
            return True
    return False


def _guess(scores: NDArray[np.float64], included: NDArray[np.bool_], each_side: int) -> tuple[int, int]:
    """The number of guesses, and of correct ones."""
    order = np.argsort(scores, kind="stable")
    return 2 * each_side, int(included[order[-each_side:]].sum() + (~included[order[:each_side]]).sum())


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
