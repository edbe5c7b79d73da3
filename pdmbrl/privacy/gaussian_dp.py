"""A run as one Gaussian mechanism: the least mu whose privacy curve lies above its own, but for a slack."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from pdmbrl.privacy.accounting import loss_distribution
from pdmbrl.privacy.events import Event

_GRID_POINTS = 1500
_LARGEST_MU = 50.0


def gaussian_delta(mu: float, epsilons: NDArray[np.float64]) -> NDArray[np.float64]:
    """The privacy curve of mu-GDP."""
    tail = np.exp(epsilons + special.log_ndtr(-epsilons / mu - mu / 2))
    deltas: NDArray[np.float64] = special.ndtr(-epsilons / mu + mu / 2) - tail
    return deltas


def squared_mu(events: Sequence[Event], slack: float) -> float:
    """Of one run's `events`, which but for a chance of `slack` are mu-GDP together. It may be infinite."""
    if any(event.rho is not None for event in events):
        return math.inf
    # An epsilon-DP mechanism is no more telling than randomised response, whose curve touches this
    # Gaussian's.
    pure = sum((2 * special.ndtri(special.expit(-e.epsilon))) ** 2 for e in events if e.epsilon is not None)
    gaussians = tuple(event for event in events if event.epsilon is None)
    if any(map(is_sampled, gaussians)):
        return float(pure + _covering_mu(gaussians, slack) ** 2)
    return float(pure + sum((event.rounds or 1) / (event.noise_multiplier or 0) ** 2 for event in gaussians))


def is_sampled(event: Event) -> bool:
    return event.sampling_rate not in (None, 1)


@lru_cache(maxsize=1024)
def _covering_mu(events: tuple[Event, ...], slack: float) -> float:
    if (losses := loss_distribution(events, slack)) is None:
        return math.inf
    if (last := losses.get_epsilon_for_delta(slack)) == math.inf:
        return math.inf
    epsilons = np.linspace(0.0, max(last, 1e-9), _GRID_POINTS)
    # Both curves fall, so each point's delta must stay under the Gaussian's at the next point.
    deltas = (np.asarray(losses.get_delta_for_epsilon(epsilons[:-1])) - slack) / (1 - slack)

    def room(mu: float) -> float:
        return float(np.min(gaussian_delta(mu, epsilons[1:]) - deltas))

    if room(_LARGEST_MU) < 0:
        return math.inf
    if room(1e-9) >= 0:
        return 1e-9
    return float(optimize.bisect(room, 1e-9, _LARGEST_MU, xtol=1e-12, rtol=1e-5)) * (1 + 1e-4)
