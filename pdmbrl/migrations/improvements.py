"""The improved clones that world models of release e8c2dc2 paid for: a steadied one, or one with advice.

Advice comes from noised counts and gains, by cell and discrete action. An action's mean gain in a cell is
taken to be a trend over the cells plus a part of its own, with the sizes that make the table most likely.
"""

from itertools import product

import numpy as np
import torch
from numpy.typing import NDArray

from pdmbrl.common.state import section
from pdmbrl.migrations.advice import Advice, blank_advice
from pdmbrl.migrations.releases import stored_network
from pdmbrl.models.parts import Part
from pdmbrl.models.policy import Policy
from pdmbrl.models.rebuilding import loaded
from pdmbrl.models.release import Release
from pdmbrl.tasks.schema import Schema

Floats = NDArray[np.float64]

# In half-ranges of an action.
_LARGEST_REACH = 0.125
_MOST_TABLES, _CLEAR_OF_NOISE = 4, 2.7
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


def stored_improvement(release: Release) -> Policy | None:
    """None where the world model holds neither a steadying nor tables of effects. ValueError if damaged."""
    world, clone, findings = release.simulator, release.behaviour.clone, release.findings
    if clone is not None and "steadying" in findings:
        part = findings["steadying"]
        schema, reach = world.schema, float(part.tensor("reach"))
        weights = Part(section("network", part.tensors))
        actor = loaded(
            weights, lambda: stored_network(part.values, schema.state_width, 2 * schema.choice_dim)
        )
        if schema.action_groups or actor.members != 1 or not 0 <= reach <= _LARGEST_REACH:
            raise ValueError("its steadying is not one small correction to continuous actions")
        return Policy(world.observations, world.actions, actor.to(world.device), clone, reach)
    if clone is not None and "effects" in findings:
        advice = _best_advice(findings["effects"], world.schema).to(world.device)
        return Policy(world.observations, world.actions, None, clone, advice=advice)
    return None


def _best_advice(part: Part, schema: Schema) -> Advice:
    """By the table that promises most."""
    columns, options = part.values.get("columns"), []
    if not isinstance(columns, list) or not 0 < len(columns) <= _MOST_TABLES:
        raise ValueError("its tables of effects are not described")
    for number, column in enumerate(columns):
        table = Part(section(str(number), part.tensors))
        centres = table.tensors.get("cells.centres", torch.zeros(0))
        with torch.device("meta"):
            advice = blank_advice({"count": len(torch.atleast_1d(centres)), "column": column}, schema)
        advice.cells.centres = table.tensor("cells.centres", *advice.cells.centres.shape)
        scores, promised = _advice(table, advice, schema.group_sizes)
        advice.scores = torch.from_numpy(scores).float()
        options.append((promised, advice))
    return max(options, key=lambda option: option[0])[1]


def _advice(table: Part, advice: Advice, groups: list[int]) -> tuple[Floats, float]:
    """Scores [cells, choices], and the gain that they promise a step."""
    counts, gains = (
        table.tensor(name, *advice.scores.shape).double().numpy() for name in ("counts", "gains")
    )
    # The deviation of the privacy noise in a count and in a gain, and that of one step's gain.
    count_noise, gain_noise, step_noise = table.tensor("noise", 3).tolist()
    counts = np.where(counts > _CLEAR_OF_NOISE * count_noise, counts, 0.0)
    centres = advice.cells.centres.double().numpy()
    if advice.cells.column is not None:
        counts[-1] = 0.0  # "Other" lumps states together, whose differences would pass for the actions'.
    scores, promised = np.zeros_like(counts), 0.0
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
        means, variances = _posterior(observed, precisions, _trends(centres, steps))
        confidence = (
            _CONFIDENCE_IF_THEY_DIFFER
            if _excess_spread(observed, precisions, shares) > _SIGNIFICANT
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
    return scores, promised


def _excess_spread(observed: Floats, precisions: Floats, shares: Floats) -> float:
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


def _posterior(observed: Floats, precisions: Floats, trends: Floats) -> tuple[Floats, Floats]:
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
