"""From records to intervals and verdicts, for one policy or several."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from pdmbrl.estimates import means
from pdmbrl.estimates.assessment import Allowance, Estimator, Logs, Queries
from pdmbrl.models.encoder import Encoder
from pdmbrl.models.judgement import Judgement
from pdmbrl.privacy.budget import Request
from pdmbrl.tasks.step_functions import CheckedFunction
from pdmbrl.world.coding import coded
from pdmbrl.world.records import Records
from pdmbrl.world.returns import step_rewards

# Both estimators lean towards the logs, so they understate a loss that feeds on itself.
_OF_A_LOSS = 0.8


@dataclass(frozen=True)
class Case:
    """A released policy, by the `name` of its run and the `digest` of its file, and how it is judged."""

    name: str
    digest: str
    encoder: Encoder
    estimator: Estimator


def requests(asked: Sequence[Sequence[Request]], share: float = 1.0) -> list[Request]:
    """Every mechanism of `judge`, from what each policy's estimator `asked`. Their shares total `share`."""
    by_name: dict[str, list[Request]] = defaultdict(list)
    for request in (*means.requests(), *(request for own in asked for request in own)):
        by_name[request.name].append(request)
    merged = [
        Request(name, sum(each.share for each in group), rounds=sum(each.rounds for each in group))
        for name, group in by_name.items()
    ]
    total = sum(request.share for request in merged)
    return [replace(request, share=share * request.share / total) for request in merged]


def judge(
    cases: Sequence[Case], records: Records, reward: CheckedFunction | None, level: float, queries: Queries
) -> list[Judgement]:
    """`reward` is added to the records' own. With several cases, their intervals hold together."""
    assessments, returns = [], np.zeros(0)
    for case in cases:
        own = Records(coded(records.data, case.encoder))
        rewards = step_rewards(own.data, reward and reward.finite())
        returns = np.add.reduceat(rewards, own.data.offsets[:-1])
        assessments.append(case.estimator.assess(Logs(own, records.data, rewards), queries))
    scores = np.column_stack([returns, *(assessment.gains for assessment in assessments)])
    first = assessments[0]
    centres = np.append(first.usual_return, np.zeros(len(cases)))
    spreads = np.full(len(centres), first.return_spread)
    found = means.private_means(scores, records.episode_units, centres, spreads, queries)
    quantile = NormalDist().inv_cdf(1 - (1 - level) / (2 * len(cases)))
    return [
        _judgement(case, assessment.allowance, found, column, quantile)
        for column, (case, assessment) in enumerate(zip(cases, assessments, strict=True), 1)
    ]


def _judgement(
    case: Case, allowance: Allowance, found: means.Means, column: int, quantile: float
) -> Judgement:
    logged, gain = found.values[0], found.values[column]
    below, above = (
        math.hypot(side, allowance.relative * gain) for side in (allowance.below, allowance.above)
    )
    below = math.hypot(below, _OF_A_LOSS * min(gain, 0.0))

    def interval(centre: float, error: float, clipping: float, is_modelled: bool) -> tuple[float, float]:
        down, up = (quantile * math.hypot(error, side * is_modelled) + clipping for side in (below, above))
        if is_modelled and not allowance.can_decide:
            down, up = max(down, gain), max(up, -gain)
        return _published(centre - down), _published(centre + up)

    clipping = found.clipping[column]
    low, high = interval(logged + gain, found.sum_errors[column], clipping + found.clipping[0], True)
    logged_low, logged_high = interval(logged, found.errors[0], found.clipping[0], False)
    gain_low, gain_high = interval(gain, found.errors[column], clipping, True)
    return Judgement(
        run=case.name,
        policy_sha256=case.digest,
        estimator=case.estimator.name,
        verdict="better" if gain_low > 0 else "worse" if gain_high < 0 else "undecided",
        estimate=_published(logged + gain),
        low=low,
        high=high,
        logged=_published(logged),
        logged_low=logged_low,
        logged_high=logged_high,
        gain=_published(gain),
        gain_low=gain_low,
        gain_high=gain_high,
        statistical_error=_published(found.errors[column]),
        model_error=_published(max(below, above)),
        beyond_logs=round(allowance.beyond_share, 2),
    )


def _published(value: float) -> float:
    """Six digits hold none of the noise's low bits."""
    return float(f"{value:.6g}")
