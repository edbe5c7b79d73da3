"""An estimate in plain words."""

import math

from pdmbrl.models.judgement import Judgement, StatedEstimate
from pdmbrl.reports.statement import wrapped

HEADLINES = {
    "better": "The policy is better than the logged behaviour.",
    "worse": "The policy is worse than the logged behaviour.",
    "undecided": "These logs cannot tell whether the policy is better than the logged behaviour.",
}
ASSUMPTIONS = (
    "It assumes that nothing unlogged drove the logged actions: whatever those who acted knew, and that also "
    "bears on what followed, is among the columns. No log can show whether that is so. It also assumes "
    "that the "
    "policy was not trained on these units, that future units will be like them, and that the policy's "
    "actions "
    "will be taken as given."
)
_METHODS = {
    "doubly robust": "It rests on the logged steps in which the policy's own action was taken.",
    "replay": (
        "It rests on playing each logged episode again in a world model, with the errors that the model made "
        "on that episode."
    ),
}
_MUCH_BEYOND = 0.1


def estimate_findings(stated: StatedEstimate) -> str:
    paragraphs = []
    for judgement in stated.runs:
        name = f"{judgement.run}: " if len(stated.runs) > 1 else ""
        paragraphs.append(
            f"{name}Verdict: {judgement.verdict}. {HEADLINES[judgement.verdict]} {figures_of(judgement)} "
            + " ".join(reasons_for_width(judgement))
        )
    return wrapped(*paragraphs, level_of(stated), ASSUMPTIONS)


def level_of(stated: StatedEstimate) -> str:
    together = f", those of all {len(stated.runs)} runs together" if len(stated.runs) > 1 else ""
    source = " The units were set aside from the run's own data." * stated.set_aside
    return (
        f"The intervals are meant to hold {100 * stated.level:g}% of the time{together}. They cover "
        "sampling, "
        "the privacy noise, and an allowance for the estimator's own error, which is no proven "
        f"bound.{source}"
    )


def figures_of(judgement: Judgement) -> str:
    if not math.isfinite(judgement.gain_low):
        return "There are too few units beside the privacy noise for any interval."
    policy, logged, gain = (f"{value} ({low} to {high})" for value, low, high in intervals_of(judgement))
    return f"Its return is about {policy}, and the logged behaviour's {logged}. The gain is {gain}."


def intervals_of(judgement: Judgement) -> list[list[str]]:
    """The value and the two ends for the policy, the logged behaviour and the gain, to as many digits as
    tell.
    """
    width = min(judgement.gain_high - judgement.gain_low, judgement.logged_high - judgement.logged_low)
    digits = min(max(0, 1 - math.floor(math.log10(width))), 9) if 0 < width < math.inf else 2
    rows = (
        (judgement.estimate, judgement.low, judgement.high),
        (judgement.logged, judgement.logged_low, judgement.logged_high),
        (judgement.gain, judgement.gain_low, judgement.gain_high),
    )
    return [[f"{value:,.{digits}f}" for value in row] for row in rows]


def reasons_for_width(judgement: Judgement) -> list[str]:
    sentences = [_METHODS[judgement.estimator]]
    if judgement.beyond_logs >= _MUCH_BEYOND:
        sentences.append(
            f"In {judgement.beyond_logs:.0%} of its steps the policy goes beyond the logs, to states or "
            "actions "
            "that they hardly show. That widens the interval."
        )
    if judgement.model_error > judgement.statistical_error:
        sentences.append(
            "Most of the width is for what the logs cannot check, so more epsilon would do little."
        )
    else:
        sentences.append("Most of the width is from sampling and noise, so more units would narrow it.")
    return sentences
