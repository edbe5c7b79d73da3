"""What an estimate measures of the logs before it looks at any policy: their sizes, horizon and return."""

import math
from dataclasses import dataclass, replace

import numpy as np

from pdmbrl.estimates.horizon import Horizon, measure_horizon
from pdmbrl.estimates.means import Episodes, Mean
from pdmbrl.estimates.queries import Queries
from pdmbrl.privacy.statistics import Floats
from pdmbrl.stages.shared.records import Records
from pdmbrl.stages.shared.steps import Steps
from pdmbrl.stages.shared.tails import measure_tails

ReturnRange = tuple[float, float]

# Noise may point to any length, and a table is kept for each step.
_MOST_STEPS = 2**20


@dataclass(frozen=True)
class Logged:
    """The records and the `rewards` [rows] are sensitive, and the rest is noised."""

    episodes: Episodes
    steps: Steps
    rewards: Floats
    """Weighted by the horizon."""
    horizon: Horizon
    mean: Mean
    """The return."""
    as_cut: Mean
    """The return of the episodes as they stand, with none made whole."""
    spread: float
    edge: float
    fall: float
    """The furthest that a return is seen to lie from the mean, and below it."""
    reach: float
    """The furthest from the mean that a return counts in full."""
    hidden: float
    """The share of the units that may lie further unseen."""
    is_enough: bool
    """Whether the units stand out from the noise at all."""

    def coded_as(self, records: Records) -> "Logged":
        """With the same rows, as another policy's schema codes them."""
        return replace(self, steps=replace(self.steps, records=records))


def measure_logs(records: Records, rewards: Floats, stated: ReturnRange | None, queries: Queries) -> Logged:
    data, units = records.data, records.episode_units
    plain = np.add.reduceat(rewards, data.offsets[:-1])
    longest = np.zeros(records.count)
    np.maximum.at(longest, units, data.lengths)
    sizes = np.column_stack(
        [np.bincount(units), np.bincount(units, data.lengths), records.unit_means(plain), longest]
    )
    tails = measure_tails(sizes, np.ones(4), np.array([1.0, 16, 1, 16]), queries, "sizes")
    # Without owners it is public that a unit is one episode.
    edges = np.append(1.0 if data.owners is None else max(tails.edges[0], 1.0), tails.edges[1:3])
    items = np.column_stack([np.nan_to_num(sizes[:, :3] / edges).clip(-1, 1), np.ones(records.count)])
    *sums, voters = queries.mean("sizes", [items], 2.0)
    noise = queries.mean_noise("sizes", 2.0)
    usual, rows, centre = edges * np.clip(np.divide(sums, max(voters, 0.5)), -1, 1)
    episodes = Episodes(records, float(edges[0]), max(float(usual), 1.0))
    centre = float(centre) if tails.is_seen[2] and abs(sums[2]) > 2 * noise else 0.0
    horizon = measure_horizon(records, float(np.clip(tails.edges[3], 1, _MOST_STEPS)), queries)

    rows = max(float(rows), 1.0)
    length = min(max(rows / episodes.usual, 1.0), horizon.longest)
    steps = Steps(records, rows, max(float(tails.sizes[1]), rows), length, horizon.longest)
    rewards = rewards * horizon.weights(steps.times)
    returns = episodes.by_unit(np.column_stack([np.add.reduceat(rewards, data.offsets[:-1]), plain]) - centre)
    sides = np.maximum(returns[:, :1] * (-1, 1), 0)
    tail = measure_tails(
        sides, np.ones(2), tails.edges[[2, 2]], queries, "return_tail", per_octave=0.04, bound=1.0
    )
    is_seen = bool(tail.is_seen.any())
    counted = tail.is_seen | (not is_seen)
    edge, spread = float(tail.edges[counted].max()), float(np.linalg.norm(tail.sizes[counted]))
    # A clip costs nothing until its noise passes the sampling error.
    free = 0.5 * spread / math.sqrt(queries.count) / max(queries.mean_noise("return", 1.0), 1 / queries.count)
    reach = max(1.5 * edge, free)
    if stated:
        heaviest = float(horizon.weights(np.arange(len(horizon.uncut))).max())
        ends = (*stated, *(heaviest * end for end in stated), *[0.0] * (horizon.limit is not None))
        reach = max(abs(end - centre) for end in ends) * episodes.most / episodes.usual
        edge, spread = (edge, spread) if is_seen else (reach, reach / math.sqrt(queries.count))
    weights = np.array([1.0, 0.5 if horizon.cut_short else 0.01])
    found = episodes.means(returns, np.full(2, reach), np.full(2, spread), weights, queries, "return")
    mean, as_cut = (replace(each, value=each.value + centre) for each in found)
    mean = replace(mean, error=math.hypot(mean.error, horizon.error * mean.value))
    is_enough = bool(tails.is_seen[[1, 3]].all())
    if not (is_enough and (stated or is_seen)):
        mean = replace(mean, clipping=math.inf)
    return Logged(
        episodes,
        steps,
        rewards,
        horizon,
        mean,
        as_cut if horizon.cut_short else mean,
        spread,
        edge,
        float(tail.edges[0]) if tail.is_seen[0] else spread,
        reach,
        min(float(tail.hidden[0]) / queries.count, 1.0),
        is_enough,
    )
