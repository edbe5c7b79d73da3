"""What an estimate measures of the logs before it looks at any policy: their sizes, horizon and return."""

import math
from dataclasses import dataclass, field, replace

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
_UNKNOWN = Mean(0.0, 0.0, math.inf)


@dataclass(frozen=True)
class Logged:
    """Of the reward, or of an outcome. The records, `rewards` and `returns` are sensitive, and the rest is
    noised.
    """

    episodes: Episodes
    steps: Steps
    horizon: Horizon
    is_enough: bool
    """Whether the units stand out from the noise at all."""
    is_final: bool
    """Whether much of a return may come with an episode's last step."""
    is_bounded: bool = False
    """Whether the user stated the returns' range."""
    is_reward: bool = True
    """If not, it is not known whether more is better."""
    rewards: Floats = field(default_factory=lambda: np.zeros(0))
    """[rows], weighted by the horizon."""
    returns: Floats = field(default_factory=lambda: np.zeros((0, 2)))
    """[episodes, 2], behind `mean` and `as_cut`, and less the `centre`."""
    centre: float = 0.0
    mean: Mean = _UNKNOWN
    """The return."""
    as_cut: Mean = _UNKNOWN
    """The return of the episodes as they stand, with none made whole."""
    spread: float = 1.0
    edge: float = 1.0
    fall: float = 1.0
    """The furthest that a return is seen to lie from the mean, and on its worse side."""
    reach: float = 1.0
    """The furthest from the mean that a return counts in full."""
    hidden: float = 1.0
    """The share of the units that may lie further unseen."""
    is_seen: bool = False
    """Whether anything bounds the returns."""

    def with_means(self, mean: Mean, as_cut: Mean) -> "Logged":
        """Given the means of the `returns`, over all episodes or over a group."""
        mean, as_cut = (replace(each, value=each.value + self.centre) for each in (mean, as_cut))
        mean = replace(mean, error=math.hypot(mean.error, self.horizon.error * mean.value))
        if not (self.is_enough and self.is_seen):
            mean = replace(mean, clipping=math.inf)
        return replace(self, mean=mean, as_cut=as_cut if self.horizon.cut_short else mean)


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
    logs = Logged(episodes, steps, horizon, bool(tails.is_seen[[1, 3]].all()), data.outcome is not None)
    return _with_returns(logs, rewards, centre, float(tails.edges[2]), stated, queries)


def measure_outcome(logs: Logged, values: np.ndarray, queries: Queries) -> Logged:
    """With `values` [rows] in place of the rewards."""
    records = logs.steps.records
    firsts, values = records.data.offsets[:-1], values.astype(np.float64)
    totals = records.unit_means(np.add.reduceat(values, firsts))
    tails = measure_tails(totals[:, None], np.ones(1), np.ones(1), queries, "outcome_sizes")
    edge, sizes = float(tails.edges[0]), np.abs(values)
    comes_last = np.nan_to_num(2 * sizes[records.data.last_rows] / np.add.reduceat(sizes, firsts) - 1)
    items = np.column_stack(
        [(totals / edge).clip(-1, 1), records.unit_means(comes_last), np.ones(len(totals))]
    )
    total, lateness, voters = queries.mean("outcome_sizes", [items], math.sqrt(3))
    noise = queries.mean_noise("outcome_sizes", math.sqrt(3))
    is_clear = tails.is_seen[0] and abs(total) > 2 * noise
    centre = edge * float(np.clip(total / max(voters, 0.5), -1, 1)) if is_clear else 0.0
    logs = replace(logs, is_final=bool(lateness > -2.5 * noise), is_reward=False)
    return _with_returns(logs, values, centre, edge, None, queries)


def _with_returns(
    logs: Logged, rewards: Floats, centre: float, guess: float, stated: ReturnRange | None, queries: Queries
) -> Logged:
    """`centre` and `guess` are about the returns' mean and their largest size."""
    episodes, horizon, firsts = logs.episodes, logs.horizon, logs.steps.records.data.offsets[:-1]
    weighted = rewards * horizon.weights(logs.steps.times)
    by_episode = np.column_stack([np.add.reduceat(each, firsts) for each in (weighted, rewards)]) - centre
    returns = episodes.by_unit(by_episode)
    sides = np.maximum(returns[:, :1] * (-1, 1), 0)
    tail = measure_tails(sides, np.ones(2), np.full(2, guess), queries, "return_tail", bound=1.0)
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
    return replace(
        logs,
        is_bounded=stated is not None,
        rewards=weighted,
        returns=by_episode,
        centre=centre,
        spread=spread,
        edge=edge,
        fall=(float(tail.edges[0]) if tail.is_seen[0] else spread) if logs.is_reward else edge,
        reach=reach,
        hidden=min(float(tail.hidden[0]) / queries.count, 1.0),
        is_seen=bool(stated) or is_seen,
    ).with_means(*found)
