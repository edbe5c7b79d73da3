"""Private means over episodes, with their errors from sampling, noise and clipping."""

import math
from dataclasses import dataclass

import numpy as np

from pdmbrl.estimates.queries import Queries
from pdmbrl.privacy.statistics import Floats
from pdmbrl.stages.shared.records import Records

# Weights beside 1 for the first column: of the count of episodes, and of the count of clipped units.
_OF_THE_COUNT, _OF_THE_CLIPPED = 0.25, 0.3
# Past this share of clipped units, the histogram has missed the scale.
MOST_CLIPPED = 0.1


@dataclass(frozen=True)
class Mean:
    """`error` is a standard error. `clipping` is what the clip may have taken off, or infinite."""

    value: float
    error: float
    clipping: float = 0.0

    def plus(self, other: "Mean", weight: float) -> "Mean":
        """As if their errors were independent."""
        return Mean(self.value + weight * other.value, math.hypot(self.error, weight * other.error))

    @property
    def clear_size(self) -> float:
        """Its size, less what its error alone would give it."""
        return math.sqrt(max(self.value**2 - self.error**2, 0.0))


@dataclass(frozen=True)
class Episodes:
    """The `records`, with noised counts: an owner of more than `most` episodes counts as one with that many,
    and a unit so counts for `usual` episodes on average.
    """

    records: Records
    most: float = 1.0
    usual: float = 1.0

    def by_unit(self, scores: Floats) -> Floats:
        """[episodes, columns] -> [units, columns], whose mean is that over episodes. NaN counts as zero."""
        scores = np.where(np.isfinite(scores), scores, 0.0)
        means = np.column_stack([self.records.unit_means(column) for column in scores.T])
        weighted: Floats = means * (self._counts / self.usual)[:, None]
        return weighted

    @property
    def weights(self) -> Floats:
        """[episodes]: what each counts for. A usual unit's add up to 1."""
        units = self.records.episode_units
        weights: Floats = (self._counts / np.bincount(units) / self.usual)[units]
        return weights

    @property
    def _counts(self) -> Floats:
        counts: Floats = np.minimum(np.bincount(self.records.episode_units), self.most)
        return counts

    def means(
        self, values: Floats, bounds: Floats, sizes: Floats, weights: Floats, queries: Queries, name: str
    ) -> list[Mean]:
        """Of `values` [units, columns], with their `bounds`, root mean square `sizes` and `weights`."""
        is_clipped = np.abs(values[:, 0]) > bounds[0]
        items = np.column_stack([(values / bounds).clip(-1, 1), self._counts / self.most, is_clipped])
        scales = np.append(weights, [_OF_THE_COUNT, _OF_THE_CLIPPED])
        norm = float(np.linalg.norm(scales))
        *sums, episodes, clipped = queries.mean(name, [items * scales], norm) / scales
        *noises, count_noise, clipped_noise = queries.mean_noise(name, norm) / scales
        if episodes < 4 * count_noise or clipped - 2 * clipped_noise > MOST_CLIPPED:
            return [Mean(0.0, float(bound), math.inf) for bound in bounds]
        factor = self.usual / (episodes * self.most)
        found = factor * bounds * sums
        # A value as large as the bound may be too rare to be in the logs at all.
        variances = sizes**2 / queries.count + bounds**2 * (np.square(noises) + 2 / queries.count**2)
        errors = np.hypot(factor * np.sqrt(variances), found * count_noise / episodes)
        lost = factor * bounds[0] * max(clipped - 2 * clipped_noise, 0.0)
        return list(map(Mean, found.tolist(), errors.tolist(), [float(lost), *[0.0] * len(found)]))
