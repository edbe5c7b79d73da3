"""An estimate in plain words."""

import math
import textwrap
from collections.abc import Iterable, Mapping

from pdmbrl.models.judgement import Figures, GroupJudgement, Judgement, StatedEstimate
from pdmbrl.reports.limits import judged_limits
from pdmbrl.reports.statement import wrapped

HEADLINES = {
    "better": "The policy is better than the logged behaviour.",
    "worse": "The policy is worse than the logged behaviour.",
    "undecided": "These logs cannot tell whether the policy is better than the logged behaviour.",
}
_NO_FIGURE = "There is no figure for the policy."
GROUPS_APART = (
    "The groups and the whole are each measured with privacy noise of their own, so their figures need not "
    "add up, and may even differ in sign where the intervals take in 0."
)


def estimate_findings(stated: StatedEstimate) -> str:
    parts = []
    for judgement in stated.runs:
        name = f"{judgement.run}: " if len(stated.runs) > 1 else ""
        verdict = f"{name}Verdict: {judgement.verdict}. {HEADLINES[judgement.verdict]}"
        warnings = harm_warnings(judgement)
        sentences = [
            verdict,
            *warnings[:1],
            *judged_limits(judgement),
            *_rule(judgement),
            figures_of(judgement),
            *judgement.reasons,
        ]
        parts.append(wrapped(" ".join(sentences), *warnings[1:]))
        if judgement.outcomes:
            parts.append(_listed("Beside the reward, in an episode:", _outcomes(judgement.outcomes)))
        if judgement.by:
            groups = [_group(name, group) for name, group in judgement.groups.items()]
            parts.append(_listed(f"By {judgement.by}:", groups or ["No group stands out from the noise."]))
            parts += [wrapped(GROUPS_APART)] * bool(groups)
    assumptions = dict.fromkeys(sentence for judgement in stated.runs for sentence in judgement.assumptions)
    return "\n\n".join([*parts, wrapped(level_of(stated)), _listed("It assumes:", assumptions)])


def harm_warnings(judgement: Judgement) -> list[str]:
    """Nothing, or a warning that names the groups that may be harmed, and then the reasons for each."""
    flagged = {name: group for name, group in judgement.groups.items() if group.may_be_harmed}
    if not flagged:
        return []
    names = " and ".join(f'"{name}"' for name in flagged)
    evidence = " ".join(f'For "{name}", {harm_evidence(group)}.' for name, group in flagged.items())
    return [
        f"WARNING: by {judgement.by}, it may harm the group{'s' * (len(flagged) > 1)} {names}. {evidence}",
        *(f'The group "{name}": {" ".join(group.reasons)}' for name, group in flagged.items()),
    ]


def harm_evidence(group: GroupJudgement) -> str:
    """How strong the evidence is behind a group's flag."""
    if group.gain_high < 0:
        return "the logs show a loss"
    if group.gain is not None and group.gain < 0:
        return "that is not shown either way, but the logs lean to harm"
    return "that is not shown either way, and the logs cannot rule it out"


def _rule(judgement: Judgement) -> list[str]:
    rule = " and ".join(f"{column} = {text}" for column, text in judgement.rule.items())
    sentence = f"The policy here is the rule {rule}. Any other action is as in the run's policy."
    kept = f"It was judged with its actions held to {judgement.allowed}."
    return [sentence] * bool(rule) + [kept] * (judgement.allowed is not None)


def _group(name: str, group: GroupJudgement) -> str:
    verdict = group.verdict + f", and MAY BE HARMED: {harm_evidence(group)}" * group.may_be_harmed
    sentences = [f"{name} ({group.share:.0%} of episodes): {verdict}.", figures_of(group)]
    return " ".join([*sentences, *group.reasons * (not group.may_be_harmed), *_outcomes(group.outcomes)])


def _outcomes(outcomes: Mapping[str, Figures]) -> list[str]:
    sentences = []
    for name, figures in outcomes.items():
        shown = _with_intervals(figures)
        change = "higher" if figures.gain_low > 0 else "lower" if figures.gain_high < 0 else "no clear change"
        if len(shown) == 3:
            sentences.append(
                "{name}: about {policy}, against {logged} in the logs: {change}, {gain}.".format(
                    name=name, change=change, **shown
                )
            )
        else:
            logged = f" In the logs it is about {shown['logged']}." if "logged" in shown else ""
            sentences.append(f"{name}: no figure.{logged}")
    return sentences


def _listed(heading: str, items: Iterable[str]) -> str:
    lines = (textwrap.fill(item, 100, initial_indent="- ", subsequent_indent="  ") for item in items)
    return "\n".join([heading, *lines])


def level_of(stated: StatedEstimate) -> str:
    together = f", those of all {len(stated.runs)} runs together" if len(stated.runs) > 1 else ""
    if any(each.outcomes or each.groups for each in stated.runs):
        together = ", all of them together"
    source = " The units were set aside from the run's own data." * stated.set_aside
    is_fitted = any(each.gain is not None and each.model_error > 0 for each in stated.runs)
    allowance = ", and an allowance for what is fitted, which is no proven bound" * is_fitted
    return (
        f"The intervals are meant to hold {100 * stated.level:g}% of the time{together}. They cover sampling "
        f"and the privacy noise{allowance}.{source}"
    )


def _with_intervals(figures: Figures) -> dict[str, str]:
    return {name: f"{value} ({low} to {high})" for name, (value, low, high) in intervals_of(figures).items()}


def figures_of(judgement: Figures) -> str:
    shown = _with_intervals(judgement)
    if len(shown) == 3:
        return (
            "Its return is about {policy}, and the logged behaviour's {logged}. The gain is {gain}.".format(
                **shown
            )
        )
    return (
        f"{_NO_FIGURE} The logged behaviour's return is about {shown['logged']}."
        if "logged" in shown
        else _NO_FIGURE
    )


def intervals_of(judgement: Figures) -> dict[str, list[str]]:
    """The value and the two ends of each figure that there is, to as many digits as tell."""
    width = min(judgement.gain_high - judgement.gain_low, judgement.logged_high - judgement.logged_low)
    digits = min(max(0, 1 - math.floor(math.log10(width))), 9) if 0 < width < math.inf else 2
    rows = {
        "policy": (judgement.estimate, judgement.low, judgement.high),
        "logged": (judgement.logged, judgement.logged_low, judgement.logged_high),
        "gain": (judgement.gain, judgement.gain_low, judgement.gain_high),
    }
    return {
        name: [f"{value:z,.{digits}f}" for value in row]
        for name, row in rows.items()
        if all(value is not None and math.isfinite(value) for value in row)
    }
