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
        _, places, sums = clipped_entries(units, bins, values, size, bound)
        total: Floats = _summed(places, size) @ sums
        rng = self.randomness.generator(self.plan.name, self.answered)
        self.answered += 1
        return total + self.plan.noise(total.shape, bound, rng)


def clipped_entries(
    units: Indices, bins: Indices, values: np.ndarray, size: int, bound: float
) -> tuple[Indices, Indices, Floats]:
    """The unit, the bin and the sums [entries, columns] of each filled entry of the units' own tables.

    Each unit's whole table is held to L2 norm `bound`, and one that is not finite counts as zero. Sensitive.
    """
    entries, of_item = np.unique(units * size + bins, return_inverse=True)
    owners, places = np.divmod(entries, size)
    with np.errstate(all="ignore"):
        sums = _summed(of_item, len(entries)) @ values
        norms = np.sqrt(np.bincount(owners, np.einsum("ij,ij->i", sums, sums)))[owners]
        sums *= (_MARGIN * bound / np.maximum(norms, bound))[:, None]
    sums[~np.isfinite(norms)] = 0.0
    return owners, places, sums


def _summed(targets: Indices, size: int) -> sparse.csc_array:
    """The matrix that adds each row to the row that `targets` names."""
    count = len(targets)
    return sparse.csc_array((np.ones(count), targets, np.arange(count + 1)), (size, count))
