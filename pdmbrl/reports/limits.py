"""What a run or an estimate found of its limits, in plain words."""

from collections.abc import Mapping

from pdmbrl.common.console import warn
from pdmbrl.common.text import one_line
from pdmbrl.config.limit_keys import Limit
from pdmbrl.models.costs import WINDOW
from pdmbrl.models.judgement import Judgement
from pdmbrl.models.limits import LEVEL, ColumnForecast, LimitFinding

_LIMITED, _UNLIMITED, _BASIS = "The limit on", "There is no limit on", "What these figures rest on:"
_JUDGED = {
    "holds": "holds",
    "exceeded": "is EXCEEDED",
    "undecided": "is NOT SHOWN to hold: these logs cannot tell",
}


def limit_findings(
    findings: Mapping[str, LimitFinding], forecasts: Mapping[str, ColumnForecast], of_rules: bool = False
) -> list[str]:
    """A paragraph for each limit and each other measured column, and one for what they rest on."""
    paragraphs = [limit_finding(name, finding, of_rules) for name, finding in findings.items()]
    paragraphs += [_unlimited(name, forecast, of_rules) for name, forecast in forecasts.items()]
    if any(each.estimate is not None for each in (*findings.values(), *forecasts.values())):
        paragraphs.append(
            f"{_BASIS} a private regression, within the same epsilon, of each column's next "
            f"{WINDOW} steps on how a logged action departed from the usual one. It is applied to the states "
            f"that the policy meets in the world model, and its intervals are to hold together {LEVEL:.0%} "
            "of the time. It assumes that effects vary smoothly with the state and the action, and that "
            "nothing unlogged drove the logged actions. It cannot see a harm of actions that were never "
            "logged, and it says nothing of any one person or group. `pdmbrl estimate` tests the limits on "
            "other units."
        )
    return paragraphs


def is_limit_finding(paragraph: str) -> bool:
    """Whether a statement's paragraph is one of the `limit_findings`."""
    return paragraph.startswith((_LIMITED, _UNLIMITED, _BASIS))


def warn_of_limits(findings: Mapping[str, LimitFinding]) -> None:
    for name in (name for name, found in findings.items() if found.verdict != "holds"):
        warn(f"The policy is not known to meet limits.{name}. Read the statement before you use it.")


def limit_finding(name: str, found: LimitFinding, of_rules: bool = False) -> str:
    opening = f"{_LIMITED} {one_line(name)}, {_described(found.limit)},"
    if found.estimate is None:
        return (
            f"{opening} is NOT SHOWN to hold. Beside the privacy noise, there were too few units to measure "
            "that column. Do not rely on it."
        )
    if found.verdict == "holds":
        verdict = "holds, by the logs."
    elif found.is_met:
        verdict = (
            "is NOT SHOWN to hold. The logs show no clear excess, but cannot rule one out, so go by the top "
            "of the interval."
        )
    else:
        sure = "" if found.verdict == "exceeded" else " by the best estimate"
        why = "No policy was found that meets the limits, and this one comes nearest."
        verdict = f"is NOT MET{sure}. {'The rules were not fitted to meet it.' if of_rules else why}"
    moved = " The policy's actions were shifted for the limits." * found.is_restrained
    return f"{opening} {verdict} {_figures(found, of_rules)}{moved}"


def _unlimited(name: str, found: ColumnForecast, of_rules: bool) -> str:
    hidden = "Beside the privacy noise, there were too few units to measure that column."
    return f"{_UNLIMITED} {one_line(name)}. {hidden if found.estimate is None else _figures(found, of_rules)}"


def _figures(found: ColumnForecast, of_rules: bool) -> str:
    clip = (
        "Too few units have a value in that column to show its size, so these figures may be far too low."
        if found.clipped_at is None
        else f"A unit's total counted as at most {found.clipped_at:g}."
    )
    return (
        f"Under the {'rules' if of_rules else 'policy'} it adds up to about {found.estimate:.3g} an episode "
        f"({found.low:.3g} to {found.high:.3g}), against {found.logged:.3g} in the logs: a change of "
        f"{found.change_low:+.3g} to {found.change_high:+.3g}. {clip}"
    )


def judged_limits(judgement: Judgement) -> list[str]:
    """A sentence on each limit of an estimate."""
    return [
        f"The limit on {name}, {_described(judged.limit)}, {_JUDGED[judged.verdict]}."
        for name, judged in judgement.limits.items()
    ]


def _described(limit: Limit) -> str:
    return "no more than in the logs" if limit == "logged" else f"at most {limit:g} an episode"
