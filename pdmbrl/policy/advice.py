"""A policy for discrete actions from their measured effects. It leaves the logged behaviour only on evidence.

An action's mean gain in a cell is taken to be a trend over the cells plus a part of its own, and is seen
through the noise of sampling and of privacy. The sizes of those two parts are the ones that make the table
most likely.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from numpy.typing import NDArray

from pdmbrl.models.effects import Advice, Effects
from pdmbrl.models.policy import Policy
from pdmbrl.models.world import WorldModel

Floats = NDArray[np.float64]

# An action must have this share of a cell's steps, and this many, to be advised there.
_LEAST_SHARE, _LEAST_STEPS = 0.02, 5.0
# Its lead over the usual action must be this many deviations of that lead's noise. Where the table as a whole
# shows that actions differ by cell, a shrunk lead is an expected gain, and little more is asked of it.
_CONFIDENCE, _CONFIDENCE_IF_THEY_DIFFER, _SIGNIFICANT = 2.5, 0.1, 0.5
_TRENDS = 8
# So that no few cells decide whether actions differ.
_LARGEST_RATIO = 12.0
_LEAST_VARIANCE = 0.002
_OWN_VARIANCES, _SHARED_VARIANCES = np.geomspace(_LEAST_VARIANCE, 1.0, 10), np.geomspace(1e-5, 1.0, 8)
_DECISIVE = 100.0


@dataclass(frozen=True)
class Advised:
    policy: Policy
    changed_share: float
    """Of the logged steps, those in cells where another action than the usual one is advised."""


def advised_policy(world: WorldModel) -> Advised:
    """By the table that promises most. With none, the prior's most likely actions."""
    options = [
        (table, *_advice(table, world.schema.group_sizes))
        for table in world.effects
        if isinstance(table, Effects)
    ]
    table, scores, _, changed = max(options, key=lambda option: option[2])
    advice = Advice(table.cells, torch.from_numpy(scores).float().to(world.device))
    return Advised(Policy(world.observations, world.actions, None, world.prior, advice=advice), changed)


def _advice(table: Effects, groups: list[int]) -> tuple[Floats, float, float]:
    """Scores [cells, choices], the gain that they promise a step, and the share of steps that they change."""
    counts, gains, centres = (
        part.double().cpu().numpy() for part in (table.seen(), table.gains, table.cells.centres)
    )
    if table.cells.column is not None:
        counts[-1] = 0.0  # "Other" lumps states together, whose differences would pass for the actions'.
    count_noise, gain_noise, step_noise = table.noise.tolist()
    scores, promised, changed = np.zeros_like(counts), 0.0, 0.0
    for stop, size in zip(np.cumsum(groups), groups, strict=True):
        own, cells = slice(stop - size, stop), np.arange(len(counts))
        seen = counts[:, own]
        steps, usual = seen.sum(1), seen.argmax(1)
        shares = seen / np.maximum(steps, 1e-9)[:, None]
        observed = np.divide(gains[:, own], seen, out=np.zeros_like(seen), where=seen > 0)
        offsets = (shares * observed).sum(1, keepdims=True)
        observed -= offsets
        # Where a cell's value is off, all of its gains are, and a wrong count turns that into a difference.
        noise = seen * step_noise**2 + gain_noise**2 + (offsets * count_noise) ** 2
        # A cell's mean is made of its actions', so one that fills the cell cannot differ from it.
        precisions = (shares < 0.98) * seen**2 / (noise + 1e-12)
        means, variances = posterior(observed, precisions, _trends(centres, steps))
        confidence = (
            _CONFIDENCE_IF_THEY_DIFFER
            if excess_spread(observed, precisions, shares) > _SIGNIFICANT
            else _CONFIDENCE
        )
        margins = (
            means
            - means[cells, usual, None]
            - confidence * np.sqrt(variances + variances[cells, usual, None])
        )
        margins[(seen < _LEAST_STEPS) | (shares < _LEAST_SHARE)] = -np.inf
        chosen = np.where(margins.max(1) > 0, margins.argmax(1), usual)
        # Noise can lift one count of many, so a cell that shows little is left to the prior.
        is_known = (chosen != usual) | (seen[cells, usual] > max(_LEAST_STEPS, 4 * count_noise))
        scores[cells, stop - size + chosen] = _DECISIVE * is_known
        weights = steps / max(steps.sum(), 1e-9)
        promised += float(weights @ means[cells, chosen])
        changed = max(changed, float(weights @ (chosen != usual)))
    return scores, promised, changed


def excess_spread(observed: Floats, precisions: Floats, shares: Floats) -> float:
    """By how many deviations the gains [cells, actions] spread more than noise alone would make them."""
    known = precisions > 0
    own = np.divide(1.0, precisions, out=np.zeros_like(precisions), where=known)
    # The cell's mean was taken off, and it holds some of each action's noise.
    noise = (own * (1 - 2 * shares) + (shares**2 * own).sum(1, keepdims=True))[known]
    weights = np.minimum(1.0, 5 * _LEAST_VARIANCE * precisions[known]) * (1 - shares[known])
    # Gains in one cell are tied by their mean, which doubles the variance at most.
    ratios = np.minimum(observed[known] ** 2 / (noise + 1e-12), _LARGEST_RATIO)
    return float(weights @ (ratios - 1) / (2 * np.linalg.norm(weights) + 1e-9))


def _trends(centres: Floats, steps: Floats) -> Floats:
    """[cells, 1 + trends]: a constant, and the main directions in which the cells differ."""
    weights = (steps + 1e-9) / (steps + 1e-9).sum()
    centred = centres - weights @ centres
    _, spreads, directions = np.linalg.svd(centred * np.sqrt(weights[:, None]), full_matrices=False)
    scaled = centred @ directions[:_TRENDS].T / max(float(np.linalg.norm(spreads[:_TRENDS])), 1e-9)
    return np.column_stack([np.ones(len(centres)), 2 * scaled])


def posterior(observed: Floats, precisions: Floats, trends: Floats) -> tuple[Floats, Floats]:
    """Each action's expected gain, and that estimate's variance. All but `trends` are [cells, actions]."""

    def fit(own: float, shared: float) -> tuple[float, Floats, Floats]:
        weights = precisions / (1 + own * precisions)
        ridge = np.eye(trends.shape[1]) / shared
        gram = trends.T @ (weights.T[..., None] * trends) + ridge
        moments, covariance = (weights * observed).T @ trends, np.linalg.inv(gram)
        slopes = np.einsum("aij,aj->ai", covariance, moments)
        misfit = (weights * observed**2).sum() - (slopes * moments).sum()
        complexity = np.log1p(own * precisions).sum() + np.linalg.slogdet(gram * shared)[1].sum()
        trend, pull = trends @ slopes.T, own * weights
        trend_noise = ((trends @ covariance @ (gram - ridge) @ covariance) * trends).sum(2).T
        variance = own * pull * (1 - pull) + (1 - pull) ** 2 * trend_noise
        return misfit + complexity, trend + pull * (observed - trend), variance

    best = min(product(_OWN_VARIANCES, _SHARED_VARIANCES), key=lambda pair: fit(*pair)[0])
    return fit(*best)[1:]
