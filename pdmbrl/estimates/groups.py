"""Episodes in groups. An episode's own first row gives its group, so no action can move it to another."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pdmbrl.common.text import one_line
from pdmbrl.config.estimate import MOST_GROUPS
from pdmbrl.config.limits import MAX_NAME_LENGTH
from pdmbrl.estimates.means import MOST_CLIPPED, Episodes, Mean
from pdmbrl.estimates.queries import Queries
from pdmbrl.privacy.statistics import Floats
from pdmbrl.privacy.units import Indices
from pdmbrl.tasks.schema import Column
from pdmbrl.tasks.spelling import MISSING_VALUES, spelling

BLANK, OTHER = "(blank)", "(other)"
_NAMES_PER_OWNER = 3
# Weights beside 1 for the first column: of its squares, and of the count of clipped units.
_OF_THE_SQUARES, _OF_THE_CLIPPED = 0.4, 0.3
# In deviations of its noise: a smaller count is no group.
_CLEAR_COUNT = 4.0


@dataclass(frozen=True)
class Grouping:
    """Public: what the groups go `by`, the policy's `column` of that name, and the chance that is allowed
    for naming a value that one unit alone holds.
    """

    by: str
    column: Column | None = None
    log_failure: float = -math.inf

    def named(self, cells: np.ndarray) -> tuple[list[str], Indices]:
        """Sensitive: the different names of `cells` [episodes], and the place of each cell among them."""
        known = {cell: self._name(cell) for cell in dict.fromkeys(cells)}
        places = {name: place for place, name in enumerate(sorted(set(known.values())))}
        return list(places), np.array([places[known[cell]] for cell in cells], np.int64)

    def _name(self, cell: str) -> str:
        listed = self.column.values_of(np.array([self.column.code_of(cell)]))[0] if self.column else None
        if listed is not None:
            return str(listed)
        text = spelling(cell)
        return BLANK if text in MISSING_VALUES else text if len(text) <= MAX_NAME_LENGTH else OTHER


@dataclass(frozen=True)
class Groups:
    """`places` [episodes] are sensitive, and `len(names)` where an episode is in none. The rest is noised.

    `counts` [groups] are of episodes, as `episodes` weighs them.
    """

    episodes: Episodes
    places: Indices
    names: list[str]
    counts: Floats
    count_noise: float
    shares: Floats

    @classmethod
    def select(cls, episodes: Episodes, grouping: Grouping, queries: Queries) -> "Groups":
        """The largest groups that stand out from the noise, and one of all the others if that does."""
        records = episodes.records
        assert records.data.groups is not None
        held, places = grouping.named(records.data.groups)
        most = 1 if records.data.owners is None else _NAMES_PER_OWNER
        passed = queries.names("group_names", held, places, records.episode_units, most, grouping.log_failure)
        names = [*[name for name in passed if one_line(name) == name != OTHER][:MOST_GROUPS], OTHER]
        places = np.array([names.index(name if name in names else OTHER) for name in held])[places]
        bound = episodes.most / episodes.usual
        votes = episodes.weights[:, None]
        counts = queries.tally("group_sizes", records.episode_units, places, votes, len(names), bound)[:, 0]
        noise = queries.tally_noise("group_sizes", bound)
        kept = [place for place in np.argsort(-counts) if counts[place] > _CLEAR_COUNT * noise]
        ranks = np.full(len(names), len(kept))
        ranks[kept] = np.arange(len(kept))
        shares = counts[kept] / max(counts.clip(min=0).sum(), 1e-9)
        return cls(episodes, ranks[places], [names[place] for place in kept], counts[kept], noise, shares)

    @cached_property
    def row_places(self) -> Indices:
        return np.repeat(self.places, self.episodes.records.data.lengths)

    @cached_property
    def _pairs(self) -> tuple[Indices, Indices, Indices]:
        """Each unit and group that meet, and the pair of each episode."""
        size = len(self.names) + 1
        pairs, of_episodes = np.unique(
            size * self.episodes.records.episode_units + self.places, return_inverse=True
        )
        return pairs // size, pairs % size, of_episodes

    def _by_pair(self, scores: Floats) -> Floats:
        weighted = np.where(np.isfinite(scores), scores, 0.0) * self.episodes.weights[:, None]
        return np.column_stack([np.bincount(self._pairs[2], column) for column in weighted.T])

    def _tally(self, items: Floats, weights: Floats, queries: Queries, name: str) -> tuple[Floats, Floats]:
        """Of `items` [pairs, columns] within ±1: the sums [groups, columns], and the noise [columns].

        A unit's table is clipped as a whole, so all groups together cost what one would.
        """
        (units, places, _), norm = self._pairs, float(np.linalg.norm(weights))
        sums = queries.tally(name, units, places, items * weights, len(self.names) + 1, norm)[:-1]
        return sums / weights, queries.tally_noise(name, norm) / weights

    def step_shares(
        self, values: np.ndarray, bounds: Floats, weights: Floats, queries: Queries, name: str
    ) -> tuple[Floats, Floats]:
        """Each [groups, columns]: the means of `values` [rows, columns] within ±`bounds`, and their noise."""
        data, bounds = self.episodes.records.data, bounds * self.episodes.most / self.episodes.usual
        means = np.add.reduceat(values, data.offsets[:-1], dtype=np.float64) / data.lengths[:, None]
        sums, noises = self._tally(self._by_pair(means) / bounds, weights, queries, name)
        return bounds * sums / self.counts[:, None], bounds * noises / self.counts[:, None]

    def means(
        self, scores: Floats, bounds: Floats, sizes: Floats, weights: Floats, queries: Queries, name: str
    ) -> list[list[Mean]]:
        """For each group, of `scores` [episodes, columns]. The rest is as in `Episodes.means`, and of all."""
        values = self._by_pair(scores) / bounds
        clipped = values.clip(-1, 1)
        items = np.column_stack([clipped, clipped[:, 0] ** 2, np.abs(values[:, 0]) > 1])
        table, noises = self._tally(
            items, np.append(weights, [_OF_THE_SQUARES, _OF_THE_CLIPPED]), queries, name
        )
        found = []
        for (*sums, squares, beyond), count, share in zip(table, self.counts, self.shares, strict=True):
            if (lost := max(beyond - 2 * noises[-1], 0.0)) > MOST_CLIPPED * count:
                found.append([Mean(0.0, float(bound), math.inf) for bound in bounds])
                continue
            # A group is taken to vary at least as much as all do, and may hold all of their variance.
            part = np.clip(squares * (bounds[0] / sizes[0]) ** 2 / queries.count, share, 1.0)
            variances = part * queries.count * sizes**2 + bounds**2 * (noises[:-2] ** 2 + 2)
            means = bounds * sums / count
            errors = np.hypot(np.sqrt(variances), means * self.count_noise) / count
            losses = [float(bounds[0] * lost / count), *[0.0] * len(means)]
            found.append(list(map(Mean, means.tolist(), errors.tolist(), losses)))
        return found
