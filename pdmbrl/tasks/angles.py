"""Angles that an environment reports as a cosine and a sine."""

import numpy as np
from numpy.typing import NDArray

# The search is quadratic, and so many moving columns within [-1, 1] are pixels and not angles.
_MOST_COLUMNS = 256


def unit_circles(resets: NDArray[np.float32]) -> list[tuple[int, int]]:
    """The pairs of columns that move, but stay on the unit circle, over public `resets` [count, obs]."""
    squares = np.square(resets, dtype=np.float64)
    moving = np.flatnonzero((np.ptp(squares, axis=0) > 1e-4) & (squares.max(0) < 1.001))[:_MOST_COLUMNS]
    return [
        (int(first), int(second))
        for place, first in enumerate(moving)
        for second in moving[place + 1 :]
        if np.abs(squares[:, first] + squares[:, second] - 1).max() < 1e-6
    ]
