"""What a policy does to one measure, the reward or an outcome: for all episodes, and in each group."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from pdmbrl.estimates import findings
from pdmbrl.estimates.doubly_robust import UNITLESS, Footing, Support, weigh
from pdmbrl.estimates.findings import Finding
from pdmbrl.estimates.group_support import nearest_to_all
from pdmbrl.estimates.groups import Groups
from pdmbrl.estimates.logged import Logged
from pdmbrl.estimates.means import Mean
from pdmbrl.estimates.queries import Queries
from pdmbrl.estimates.replay import Replay
from pdmbrl.stages.shared.tails import measure_tails

# Each score's part of the last queries, beside 0.25 for a check.
_WEIGHTS = {"gain": 1.0, "interplay": 0.35, "tilt": 0.4, "replayed": 0.6, "stakes": 0.15}


def logs_by_group(logs: Logged, groups: Groups | None, queries: Queries) -> list[Logged]:
    """`logs`, and then the same with each group's own return."""
    if groups is None:
        return [logs]
    bounds = np.full(2, logs.reach if logs.is_bounded else 1.2 * logs.edge)
    weights = np.array([1.0, 0.5 if logs.horizon.cut_short else 0.01])
    found = groups.means(logs.returns, bounds, np.full(2, logs.spread), weights, queries, "group_return")
    return [logs, *(logs.with_means(*means) for means in found)]


@dataclass(frozen=True)
class Scoring:
    """One policy. `supports`, like each list of logs and of findings, is for all and then for each group."""

    footing: Footing
    groups: Groups | None
    supports: list[Support]
    quantile: float
    queries: Queries

    def findings(self, by_group: list[Logged], replay: Replay | None = None) -> list[Finding]:
        logs, queries = by_group[0], self.queries
        scores, ahead = weigh(logs, self.footing, self.groups is not None, queries)
        # A model takes the rows for all that matters, and an outcome or logged propensities may well say
        # otherwise.
        is_plain, outside = not (logs.is_final or self.footing.support.is_exact), 0.0
        if replay and is_plain and logs.steps.longest > 1 and not logs.horizon.cut_short:
            replayed, outside = replay.scores(logs, queries)
            scores = scores | replayed
        by_episode = np.column_stack(list(scores.values()))
        values = logs.episodes.by_unit(by_episode)
        weights = np.array([_WEIGHTS.get(name, 0.25) for name in scores])
        guesses = np.array([1.0 if name in (*UNITLESS, "strayed") else logs.edge for name in scores])
        tails = measure_tails(values, weights, guesses, queries, "gain_tail")
        bounds = 1.3 * tails.edges
        # Where large returns are rare, too few of them meet a large weight to show in the tail.
        edge = logs.reach if logs.is_bounded else logs.edge
        rarity = float(np.clip((edge / logs.spread - 4) / 8, 0, 1))
        bounds[0] = max(bounds[0], edge * (1 + 0.5 * rarity * self.footing.large_weight))
        means = [logs.episodes.means(values, bounds, tails.sizes, weights, queries, "gain")]
        if self.groups is not None:
            means += self.groups.means(by_episode, bounds, tails.sizes, weights, queries, "group_gain")

        def finding(found: Mapping[str, Mean], own: Logged, support: Support) -> Finding:
            weighted = findings.from_weights(found, support, ahead, own)
            # For the same reason the scores' own spread says too little, and least when a loss has hidden.
            # Each step's weight varies by about 1 or more, which gives a floor.
            error = max(weighted.gain.error, rarity * math.sqrt(logs.steps.length) * own.mean.error)
            weighted = replace(weighted, gain=replace(weighted.gain, error=error))
            if "replayed" not in found:
                return weighted
            size = max(float(tails.sizes[list(scores).index("replayed")]), abs(found["replayed"].value))
            return findings.with_replay(weighted, found, size, outside, self.quantile)

        named = [dict(zip(scores, each, strict=True)) for each in means]
        for found in named[1:] if "strayed" in scores else ():
            own, usual = found["strayed"], named[0]["strayed"].value
            found["strayed"] = replace(own, value=float(nearest_to_all(usual, own.value, own.error)))
        return list(map(finding, named, by_group, self.supports))
