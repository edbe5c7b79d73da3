"""What a page's reader is told of privacy: of the run, of all that the page shows, and of the ledger."""

from dataclasses import dataclass
from typing import Any

from pdmbrl.privacy.attacks import accuracy_over_runs, attack_limit, attack_limit_with_reward
from pdmbrl.privacy.guarantee import Guarantee
from pdmbrl.privacy.ledger_total import compose_runs
from pdmbrl.reports import statement
from pdmbrl.reports.found_estimates import FoundEstimate
from pdmbrl.reports.page import plots

_UNITS = {
    "trajectory": "one episode",
    "owner": "all the episodes of one person",
    "user": "all the records of one person",
}
_GAPS = {
    "trajectory": "a person with several episodes, who is protected less for each further one",
    "owner": "a person who is in the logs under several identifiers",
    "user": "a person who is in the logs under several identifiers",
}
_FALSE_ALARMS = 0.01


@dataclass(frozen=True)
class Cost:
    """Of several releases together. `accuracy` is the most often that an attacker is right."""

    epsilon: float
    delta: float
    unit: str | None
    accuracy: float


@dataclass(frozen=True)
class DatasetTotal:
    """From the ledger, and so sensitive."""

    cost: Cost
    runs: int
    non_private_runs: int


def unit_in_words(unit: str) -> str:
    return _UNITS.get(unit) or statement.unit_in_words(unit)


def protection(run: Guarantee, estimates: list[FoundEstimate]) -> dict[str, Any]:
    """Of a private `run`."""
    limit, parts = attack_limit(run), [run, *filter(None, [run.reward])]
    page, in_both = _page_costs(run, estimates)
    return {
        "accuracy": limit.accuracy,
        "found": limit.members_found(_FALSE_ALARMS),
        "curve": plots.attack_curve(limit),
        "page": page,
        "in_both": in_both,
        "reward_accuracy": attack_limit(run.reward).accuracy if run.reward else None,
        "combined_accuracy": attack_limit_with_reward(run).accuracy if run.reward else None,
        "gaps": dict.fromkeys(filter(None, (_GAPS.get(p.unit) or statement.gap_of(p.unit) for p in parts))),
        "caveats": dict.fromkeys(
            [*statement.caveats_of(run), *(c for each in estimates for c in each.guarantee.details.caveats)]
        ),
    }


def _page_costs(run: Guarantee, estimates: list[FoundEstimate]) -> tuple[Cost | None, Cost | None]:
    """What all the page's figures cost a unit, and one that is both in the run's logs and in an estimate's.

    Estimates are taken to share their units with each other. Only for units that were set aside is it known
    that the run did not read them too.
    """
    parts = [Guarantee.from_json(each.guarantee.model_dump(exclude_none=True)) for each in estimates]
    if not parts or not all(part.private for part in parts):
        return None, None
    delta = max(part.delta for part in (run, *parts))
    judged, both = _cost(parts, delta), _cost([run, *parts], delta)
    if both.unit is None:
        return None, None
    # An epsilon for one kind of unit is not that for another, and only the joint total converts them.
    if any(part.unit != run.unit for part in parts):
        return both, None
    accuracy = max(attack_limit(run).accuracy, judged.accuracy)
    apart = Cost(max(run.epsilon, judged.epsilon), max(judged.delta, both.delta), both.unit, accuracy)
    return apart, None if all(each.stated.set_aside for each in estimates) else both


def _cost(runs: list[Guarantee], delta: float) -> Cost:
    total = compose_runs(runs, delta)
    return Cost(total.epsilon, total.delta, total.unit, accuracy_over_runs([[run] for run in runs], total))
