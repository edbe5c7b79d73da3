"""A policy for discrete actions from their measured effects. It leaves the logged behaviour only on evidence.

An action's mean gain in a cell is taken to be a trend over the cells plus a part of its own, and is seen through
the noise of sampling and of privacy. The sizes of those two parts are the ones that make the table most likely.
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

# An action must be taken this often in a cell, and stand this far above the noise of its count, to be advised.
_LEAST_SHARE, _LEAST_STEPS, _CLEAR_OF_NOISE = 0.02, 5.0, 2.5
# Its lead over the usual action must be this many deviations of that lead.
_CONFIDENCE = 1.0
_TRENDS = 8
_VARIANCES = np.geomspace(1e-5, 1.0, 16)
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
        part.double().cpu().numpy() for part in (table.counts, table.gains, table.cells.centres)
    )
    count_noise, gain_noise = table.noise.tolist()
    scores, promised, changed = np.zeros_like(counts), 0.0, 0.0
    for stop, size in zip(np.cumsum(groups), groups, strict=True):
        own, cells = slice(stop - size, stop), np.arange(len(counts))
        seen = np.where(counts[:, own] > _CLEAR_OF_NOISE * count_noise, counts[:, own], 0.0)
        steps, usual = seen.sum(1), seen.argmax(1)
        means, variances = posterior(seen, gains[:, own], gain_noise, _trends(centres, steps))
        leads = means - means[cells, usual, None]
        doubts = np.sqrt(variances + variances[cells, usual, None])
        is_supported = seen >= np.maximum(_LEAST_STEPS, _LEAST_SHARE * steps[:, None])
        margins = np.where(is_supported, leads - _CONFIDENCE * doubts, -np.inf)
        chosen = np.where(margins.max(1) > 0, margins.argmax(1), usual)
        # Noise can lift one count of many, so a cell that shows little is left to the prior.
        is_known = (chosen != usual) | (
            seen[cells, usual] > max(_LEAST_STEPS, 2 * _CLEAR_OF_NOISE * count_noise)
        )
        scores[cells, stop - size + chosen] = _DECISIVE * is_known
        weights = steps / max(steps.sum(), 1e-9)
        promised += float(weights @ means[cells, chosen])
        changed = max(changed, float(weights @ (chosen != usual)))
    return scores, promised, changed


def _trends(centres: Floats, steps: Floats) -> Floats:
    """[cells, 1 + trends]: a constant, and the main directions in which the cells differ."""
    weights = (steps + 1e-9) / (steps + 1e-9).sum()
    centred = centres - weights @ centres
    _, spreads, directions = np.linalg.svd(centred * np.sqrt(weights[:, None]), full_matrices=False)
    scaled = centred @ directions[:_TRENDS].T / max(float(np.linalg.norm(spreads[:_TRENDS])), 1e-9)
    return np.column_stack([np.ones(len(centres)), 2 * scaled])


def posterior(counts: Floats, gains: Floats, noise: float, trends: Floats) -> tuple[Floats, Floats]:
    """The mean and the variance [cells, actions] of each action's gain over its cell's own mean.

    `gains` are sums of `counts` steps of variance one, plus `noise`. A count of 0 tells nothing.
    """
    precisions = counts**2 / (counts + noise**2 + 1e-12)
    observed = np.divide(gains, counts, out=np.zeros_like(gains), where=counts > 0)
    observed -= ((counts * observed).sum(1) / np.maximum(counts.sum(1), 1e-9))[:, None]
    # A cell's mean is made of its actions', so one that fills the cell cannot differ from it.
    precisions *= counts < 0.98 * counts.sum(1, keepdims=True)

    def fit(own: float, shared: float) -> tuple[float, Floats, Floats]:
        weights = precisions / (1 + own * precisions)
        gram = trends.T @ (weights.T[..., None] * trends) + np.eye(trends.shape[1]) / shared
        moments, covariance = (weights * observed).T @ trends, np.linalg.inv(gram)
        slopes = np.einsum("aij,aj->ai", covariance, moments)
        misfit = (weights * observed**2).sum() - (slopes * moments).sum()
        complexity = np.log1p(own * precisions).sum() + np.linalg.slogdet(gram * shared)[1].sum()
        trend, pull = trends @ slopes.T, own * weights
        doubt = ((trends @ covariance) * trends).sum(2).T
        return (
            misfit + complexity,
            trend + pull * (observed - trend),
            own * (1 - pull) + (1 - pull) ** 2 * doubt,
        )

    best = min(product(_VARIANCES, _VARIANCES[::2]), key=lambda pair: fit(*pair)[0])
    return fit(*best)[1:]
