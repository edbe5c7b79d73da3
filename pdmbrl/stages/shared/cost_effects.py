"""The regression of a limited column's later values on the steps' departures, with its errors."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from pdmbrl.models.costs import MOST_COEFFICIENTS, WINDOW, bends
from pdmbrl.privacy.gate import Gate
from pdmbrl.privacy.statistics import Floats
from pdmbrl.stages.shared.departures import Departures
from pdmbrl.stages.shared.records import Records
from pdmbrl.stages.shared.regression import Inputs, whole_mean
from pdmbrl.stages.shared.shrinkage import posterior
from pdmbrl.stages.shared.steps import Table

_OF_THE_CONSTANT, _LEAST_SIZE, _LEAST_BEND, _LARGEST_BOOST = 0.3, 1e-4, 0.05, 2.5
# The evidence that chance seldom passes. A fit with less is 0, or noise would steer the policy.
_BY_CHANCE = 2.0
# For a rare value, in the regressors' usual norms. A harm comes most where those are large.
_ROOM = {"slopes": 1.3, "curvature": 2.5}
# They make the second, third and fourth powers of a Gaussian about equally large.
_OF_THE_POWERS = np.array([1.0, 0.4, 0.15])


class CostEffects(NamedTuple):
    """Noised, and each [coefficients], as `Costs` has them."""

    measured: Floats
    errors: Floats
    shrunk: Floats


@dataclass(frozen=True)
class Terms:
    """Regressors that are the sensitive `inputs` times `values` [rows, choices], which have a mean of 0.

    Their second moments are noised: the `grams` of the `blocks` of choices, and the eigenvalues `sizes` and
    eigenvectors `directions` of all together. `name` is that of the mechanism.
    `boosts` [choices] give a block of rare actions more of a unit's norm, and so less noise.
    """

    name: str
    inputs: Inputs
    values: Table
    blocks: list[slice]
    grams: list[Floats]
    sizes: Floats
    directions: Floats
    boosts: Floats

    @classmethod
    def of(
        cls, name: str, inputs: Inputs, values: Table, blocks: list[slice], grams: list[Floats]
    ) -> "Terms":
        places = np.arange(inputs.features.shape[1] * values.shape[1]).reshape(-1, values.shape[1])
        sizes, directions = np.zeros(places.size), np.zeros((places.size, places.size))
        boosts, powers = np.ones(values.shape[1]), [np.trace(gram) / len(gram) + 1e-30 for gram in grams]
        for block, gram, power in zip(blocks, grams, powers, strict=True):
            own = places[:, block].ravel()
            sizes[own], directions[np.ix_(own, own)] = np.linalg.eigh(gram)
            boosts[block] = min((max(powers) / power) ** 0.25, _LARGEST_BOOST)
        return cls(name, inputs, values, blocks, grams, sizes.clip(min=_LEAST_SIZE), directions, boosts)

    def fitted(self, coefficients: Floats) -> Table:
        """[rows]"""
        slopes = coefficients.reshape(-1, self.values.shape[1]).astype(np.float32)
        fitted: Table = np.einsum("ij,ij->i", self.inputs.features @ slopes, self.values)
        return fitted

    def refitted(self, start: Floats, left: Table, row: float, gate: Gate[Records], name: str) -> CostEffects:
        """From the coefficients `start`, and what they have `left` of the target [rows]."""
        boosts = np.tile(self.boosts, self.inputs.features.shape[1])
        total, products = self.sizes @ boosts**2, self.values * left[:, None] * self.boosts.astype(np.float32)
        room = _ROOM[self.name] * row * math.sqrt(total)
        found = self.inputs.whole_moments(products, gate, name, room)
        scatter = float(found.scatter / total)
        measured = start + self.directions @ (
            (found.mean / self.boosts).ravel() @ self.directions / self.sizes
        )
        by_choice, shrunk = measured.reshape(found.mean.shape), np.zeros_like(found.mean)
        for block, gram in zip(self.blocks, self.grams, strict=True):
            moments = (gram @ by_choice[:, block].ravel()).reshape(len(shrunk), -1)
            fit = posterior(moments, gram, scatter, found.noise / self.boosts[block.start])
            shrunk[:, block] = -math.expm1(min(_BY_CHANCE - fit.evidence, 0.0)) * fit.coefficients
        errors = np.sqrt(scatter * self.sizes + (found.noise / boosts) ** 2) / self.sizes
        return CostEffects(measured, errors, shrunk.ravel())


@dataclass(frozen=True)
class Design:
    """The `terms` and the `weights` [rows] are sensitive. The rest is noised, and as `Costs` has it."""

    terms: list[Terms]
    weights: Table
    projection: Floats
    shape: Floats

    @classmethod
    def measure(cls, departures: Departures, gate: Gate[Records]) -> "Design":
        every, amounts = departures.features.inputs, departures.blocks[0]
        steps, blocks = every.steps, [block for block in departures.blocks if block.stop]
        leading = min(MOST_COEFFICIENTS // departures.terms.shape[1], every.features.shape[1])
        # Effects that hold everywhere are the likeliest, so the constant gets a fixed part of a unit's norm.
        scales = np.append(math.sqrt(1 + _OF_THE_CONSTANT * leading), np.ones(leading - 1))
        inputs = Inputs(steps, every.features[:, :leading] * scales.astype(np.float32))
        grams = [departures.gram(block, scales) for block in blocks]
        terms, shape = [Terms.of("slopes", inputs, departures.terms, blocks, grams)], np.zeros((3, 0))
        # A cost such as energy rises on both sides of the usual amount, which no slope would show.
        if amounts.stop:
            moved = departures.terms[:, amounts]
            shape = _shape(moved, inputs, gate)
            values = bends(torch.from_numpy(moved), torch.from_numpy(shape).float()).numpy()
            ones = Inputs(steps, every.features[:, :1])
            terms.append(Terms.of("curvature", ones, values, [amounts], [np.eye(amounts.stop)]))
        return cls(terms, departures.weights, departures.features.projection[:, :leading] * scales, shape)


def _shape(moved: Table, inputs: Inputs, gate: Gate[Records]) -> Floats:
    powers = np.hstack([np.float32(weight) * moved**power for power, weight in enumerate(_OF_THE_POWERS, 2)])
    # The few units that stray furthest hold much of the fourth power.
    found = whole_mean(inputs.steps, powers, gate, "shape", row=16.0)
    second, third, fourth = found.mean.reshape(3, -1) / _OF_THE_POWERS[:, None]
    second = second.clip(min=0.5)
    left = (fourth - second**2 - third**2 / second).clip(min=0) + found.noise / _OF_THE_POWERS[2]
    return np.stack([second, third / second, np.sqrt(left + _LEAST_BEND)])


def measure_cost_effects(design: Design, later: Table, row: float, gate: Gate[Records]) -> CostEffects:
    """Of `later` [rows] values. `row` is the size of a rare one, for which each clip leaves room.

    The second moments are only roughly known, so a first fit is taken off, and what is left is fitted again.
    """
    steps = design.terms[0].inputs.steps
    rough = [
        terms.refitted(0 * terms.sizes, design.weights * later, row, gate, f"rough_{terms.name}").shrunk
        for terms in design.terms
    ]
    fitted = np.sum([terms.fitted(start) for terms, start in zip(design.terms, rough, strict=True)], 0)
    # What later departures did has a mean of 0, so taking it off adds no bias.
    left = design.weights * (later - fitted - steps.sums_after(design.weights * fitted, WINDOW))
    fits = [
        terms.refitted(start, left, row, gate, terms.name)
        for terms, start in zip(design.terms, rough, strict=True)
    ]
    return CostEffects(*map(np.concatenate, zip(*fits, strict=True)))
