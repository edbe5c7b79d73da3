"""Made-up comparisons with a known reward."""

import numpy as np

from pdmbrl.data.preferences.pairs import FeaturePairs
from pdmbrl.rewards.features import Vector
from pdmbrl.rewards.labelling.labellers import bradley_terry_labels


def sign_pairs(
    weights: Vector, count: int, rng: np.random.Generator, users: int | None = None
) -> FeaturePairs:
    """`count` pairs whose features differ by +1 or -1, shared out evenly among `users`.

    weights: the true reward, [features], or each user's own, [users, features].
    """
    signs = rng.integers(0, 2, (count, weights.shape[-1]), dtype=np.int8)
    owners = np.arange(count) * (users or 1) // count
    used = np.flatnonzero(np.atleast_2d(weights).any(0))
    terms = (2.0 * signs[:, used] - 1) * (weights[used] if weights.ndim == 1 else weights[:, used][owners])
    return FeaturePairs(1 - signs, signs, bradley_terry_labels(terms.sum(1), rng), owners if users else None)
