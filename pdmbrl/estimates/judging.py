"""From records to intervals and verdicts, for one policy or several."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from pdmbrl.estimates import findings, wording
from pdmbrl.estimates.doubly_robust import UNITLESS, weigh
from pdmbrl.estimates.findings import Finding
from pdmbrl.estimates.logged import Logged, ReturnRange, measure_logs
from pdmbrl.estimates.queries import Queries
from pdmbrl.estimates.replay import Replay
from pdmbrl.models.judgement import Judgement
from pdmbrl.models.policy import Policy
from pdmbrl.models.prior import BehaviourPrior
from pdmbrl.stages.shared.coding import coded
from pdmbrl.stages.shared.records import Records
from pdmbrl.stages.shared.returns import step_rewards
from pdmbrl.stages.shared.steps import Table
from pdmbrl.stages.shared.tails import measure_tails
from pdmbrl.tasks.step_functions import CheckedFunction

# Each score's part of the last two queries, beside 0.25 for a check.
_WEIGHTS = {"gain": 1.0, "interplay": 0.35, "tilt": 0.4, "replayed": 0.6, "stakes": 0.15}


@dataclass(frozen=True)
class Case:
    """A released policy, by the `name` of its run and the `digest` of its file.

    `prior` is its run's clone of the behaviour. `replay` is there if its run's model knows this reward.
    """

    name: str
    digest: str
    policy: Policy
    prior: BehaviourPrior | None = None
    replay: Replay | None = None


@dataclass(frozen=True)
class Yardstick:
    """`reward` is a known one, which is added to the records' own. `name` says what they are, in words."""

    reward: CheckedFunction | None = None
    name: str = "the logged reward"
    return_range: ReturnRange | None = None
    level: float = 0.9

    def rewards(self, records: Records) -> np.ndarray:
        """[rows] of coded `records`."""
        return step_rewards(records.data, self.reward and self.reward.finite())


# One unit's overflow stays in its own rows, and the mechanisms count those as zero.
@np.errstate(all="ignore")
def judge(cases: Sequence[Case], records: Records, yardstick: Yardstick, queries: Queries) -> list[Judgement]:
    """With several cases, their intervals hold together."""
    quantile = NormalDist().inv_cdf(1 - (1 - yardstick.level) / (2 * len(cases)))
    judgements, logs = [], None
    blanks = np.isnan(records.data.observations).astype(np.float32)
    for case in cases:
        own = Records(coded(records.data, case.policy.observations))
        logs = logs or measure_logs(own, yardstick.rewards(own), yardstick.return_range, queries)
        finding = _finding(case, logs.coded_as(own), blanks, yardstick, quantile, queries)
        judgements.append(_judgement(case, finding, logs, yardstick, quantile))
    return judgements


def _finding(
    case: Case, logs: Logged, blanks: Table, yardstick: Yardstick, quantile: float, queries: Queries
) -> Finding:
    weighed = weigh(logs, blanks, case.policy, case.prior, queries)
    scores, outside = weighed.scores, 0.0
    # A model takes the rows for all that matters, and an outcome or logged propensities may well say
    # otherwise.
    is_plain = logs.steps.records.data.outcome is None and "shortfall" not in scores
    if case.replay and is_plain and logs.steps.longest > 1 and not logs.horizon.cut_short:
        replayed, outside = case.replay.scores(logs, queries)
        scores = scores | replayed
    values = logs.episodes.by_unit(np.column_stack(list(scores.values())))
    weights = np.array([_WEIGHTS.get(name, 0.25) for name in scores])
    guesses = np.array([1.0 if name in (*UNITLESS, "strayed") else logs.edge for name in scores])
    tails = measure_tails(values, weights, guesses, queries, "gain_tail")
    bounds = 1.3 * tails.edges
    # Where large returns are rare, too few of them meet a large weight to show in the tail.
    edge = logs.reach if yardstick.return_range else logs.edge
    rarity = float(np.clip((edge / logs.spread - 4) / 8, 0, 1))
    bounds[0] = max(bounds[0], edge * (1 + 0.5 * rarity * weighed.large_weight))
    found = dict(
        zip(scores, logs.episodes.means(values, bounds, tails.sizes, weights, queries, "gain"), strict=True)
    )
    # For the same reason the scores' own spread says too little, and least when a loss has hidden.
    # Each step's weight varies by about 1 or more, which gives a floor.
    floor = rarity * math.sqrt(logs.steps.length) * logs.mean.error
    finding = findings.from_weights(found, weighed, logs)
    finding = replace(finding, gain=replace(finding.gain, error=max(finding.gain.error, floor)))
    if "replayed" not in found:
        return finding
    size = max(float(tails.sizes[list(scores).index("replayed")]), abs(found["replayed"].value))
    return findings.with_replay(finding, found, size, outside, quantile)


def _judgement(
    case: Case, finding: Finding, logs: Logged, yardstick: Yardstick, quantile: float
) -> Judgement:
    logged, gain, horizon, stated = logs.mean, finding.gain, logs.horizon, yardstick.return_range
    margin = quantile * logged.error + logged.clipping
    logged_ends, gain_ends = [logged.value - margin, logged.value + margin], list(finding.interval(quantile))
    # The two errors share their sampling, by an amount that is not measured, so they nearly add.
    ends = [logged.value + end + side * 0.8 * margin for end, side in zip(gain_ends, (-1, 1), strict=True)]
    if horizon.cut_short and not horizon.shows_ends:
        # The short episodes may have ended unmarked, and then the logs are whole as they stand.
        cut, share = logs.as_cut.value, logs.steps.length / (horizon.limit or 1)
        logged_ends += [cut - margin, cut + margin]
        gain_ends += [end * min(share, 1.0) for end in gain_ends]
        ends += [cut + min(gain_ends) - margin, cut + max(gain_ends) + margin]
    # Units past the clip would show that the range does not hold.
    least, most = stated if stated and logged.clipping in (0, math.inf) else (-math.inf, math.inf)

    def in_range(value: float) -> float:
        return _published(min(max(value, least), most))

    gain_low, gain_high = min(gain_ends), max(gain_ends)
    has_figure = finding.has_figure
    return Judgement(
        run=case.name,
        policy_sha256=case.digest,
        estimator="replay" if finding.basis == "model" else "doubly robust",
        basis=finding.basis,
        verdict="better" if gain_low > 0 else "worse" if gain_high < 0 else "undecided",
        estimate=in_range(logged.value + gain.value) if has_figure else None,
        low=in_range(min(ends)),
        high=in_range(max(ends)),
        logged=in_range(logged.value),
        logged_low=in_range(min(logged_ends)),
        logged_high=in_range(max(logged_ends)),
        gain=_published(gain.value) if has_figure else None,
        gain_low=_published(gain_low),
        gain_high=_published(gain_high),
        statistical_error=_published(gain.error),
        model_error=_published(finding.allowance),
        beyond_logs=round(finding.beyond, 2),
        horizon=horizon.limit,
        reasons=wording.reasons(finding, logs, yardstick.name),
        assumptions=wording.assumptions(finding, logs, stated, bool(case.policy.schema.continuous_actions)),
    )


def _published(value: float) -> float:
    """Six digits hold none of the noise's low bits."""
    return float(f"{value:.6g}")
