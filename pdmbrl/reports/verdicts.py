"""An estimate in plain words."""

import math
import textwrap

from pdmbrl.models.judgement import Judgement, StatedEstimate
from pdmbrl.reports.statement import wrapped

HEADLINES = {
    "better": "The policy is better than the logged behaviour.",
    "worse": "The policy is worse than the logged behaviour.",
    "undecided": "These logs cannot tell whether the policy is better than the logged behaviour.",
}
_NO_FIGURE = "There is no figure for the policy."


def estimate_findings(stated: StatedEstimate) -> str:
    paragraphs = []
    for judgement in stated.runs:
        name = f"{judgement.run}: " if len(stated.runs) > 1 else ""
        verdict = f"{name}Verdict: {judgement.verdict}. {HEADLINES[judgement.verdict]}"
        paragraphs.append(" ".join([verdict, figures_of(judgement), *judgement.reasons]))
    assumptions = dict.fromkeys(sentence for judgement in stated.runs for sentence in judgement.assumptions)
    listed = "\n".join(
        textwrap.fill(each, 100, initial_indent="- ", subsequent_indent="  ") for each in assumptions
    )
    return f"{wrapped(*paragraphs, level_of(stated))}\n\nIt assumes:\n{listed}"


def level_of(stated: StatedEstimate) -> str:
    together = f", those of all {len(stated.runs)} runs together" if len(stated.runs) > 1 else ""
    source = " The units were set aside from the run's own data." * stated.set_aside
    is_fitted = any(each.gain is not None and each.model_error > 0 for each in stated.runs)
    allowance = ", and an allowance for what is fitted, which is no proven bound" * is_fitted
    return (
        f"The intervals are meant to hold {100 * stated.level:g}% of the time{together}. They cover sampling "
        f"and the privacy noise{allowance}.{source}"
    )


def figures_of(judgement: Judgement) -> str:
    shown = {
        name: f"{value} ({low} to {high})" for name, (value, low, high) in intervals_of(judgement).items()
    }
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


def intervals_of(judgement: Judgement) -> dict[str, list[str]]:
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
