"""Noised sums by bin, where each unit touches few of the bins."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pdmbrl.privacy.plans import GaussianPlan
from pdmbrl.privacy.randomness import Randomness
from pdmbrl.privacy.statistics import Floats
from pdmbrl.privacy.units import Indices

# Covers rounding in the norms, so that the bound holds and does not just nearly hold.
_MARGIN = 1 - 1e-9


@dataclass
class NoisedTallies:
    """Answers up to `plan.rounds` queries, each a table to which one unit adds a clipped table of its own."""

    plan: GaussianPlan
    randomness: Randomness
    answered: int = 0

    def deviation(self, bound: float) -> float:
        """Of the noise on each entry of an answer."""
        return self.plan.noise_multiplier * bound

    def ask(self, units: Indices, bins: Indices, values: np.ndarray, size: int, bound: float) -> Floats:
        """[size, columns], from the `values` [items, columns] of items with `units` and `bins` [items]."""
        if self.plan.sampling_rate != 1 or self.answered >= self.plan.rounds:
            raise ValueError(f"the plan for {self.plan.name} does not cover this query")
        total = clipped_tally(units, bins, values, size, bound)
        rng = self.randomness.generator(self.plan.name, self.answered)
        self.answered += 1
        return total + self.plan.noise(total.shape, bound, rng)


def clipped_tally(units: Indices, bins: Indices, values: np.ndarray, size: int, bound: float) -> Floats:
    """Each unit's whole table is held to L2 norm `bound`. One that is not finite counts as zero."""
    entries, of_item = np.unique(units * size + bins, return_inverse=True)
    with np.errstate(all="ignore"):
        sums = _summed(of_item, len(entries), np.ones(len(units))) @ values
        norms = np.sqrt(np.bincount(entries // size, np.einsum("ij,ij->i", sums, sums)))[entries // size]
        sums[~np.isfinite(norms)] = 0.0
        scales = np.nan_to_num(_MARGIN * bound / np.maximum(norms, bound))
    total: Floats = _summed(entries % size, size, scales) @ sums
    return total


def _summed(targets: Indices, size: int, weights: Floats) -> sparse.csc_array:
    """The matrix that adds each row, times its weight, to the row `targets` names."""
    return sparse.csc_array((weights, targets, np.arange(len(targets) + 1)), (size, len(targets)))
