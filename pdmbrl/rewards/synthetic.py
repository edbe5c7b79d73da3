"""Simulated Bradley-Terry labellers, for experiments."""

import numpy as np
from scipy.special import expit

from pdmbrl.data.preferences.pairs import TIE, FeaturePairs
from pdmbrl.rewards.features import Vector


def bradley_terry_labels(logits: Vector, rng: np.random.Generator, tie_rate: float = 0.0) -> Vector:
    """1 with chance sigmoid(`logits`), else 0. Ties take up to `tie_rate`, evenly from both."""
    chance = expit(logits)
    half_tie = np.minimum(tie_rate / 2, np.minimum(chance, 1 - chance))
    draws = rng.random(len(logits))
    return np.where(draws < chance - half_tie, 1.0, np.where(draws < chance + half_tie, TIE, 0.0))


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
