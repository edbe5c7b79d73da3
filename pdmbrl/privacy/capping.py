"""Bounding how many rows one unit holds."""

import numpy as np

from pdmbrl.privacy.units import Indices


def capped_rows(owners: Indices, most: int, rng: np.random.Generator) -> Indices:
    """Sorted rows, at most `most` for each of `owners` [rows], drawn for each owner on its own."""
    sizes = np.bincount(owners)
    if not len(owners) or sizes.max() <= most:
        return np.arange(len(owners))
    order = np.argsort(owners + rng.random(len(owners)) / 2)
    ranks = np.arange(len(owners)) - (np.cumsum(sizes) - sizes)[owners[order]]
    return np.sort(order[ranks < most])
