"""The guarantee in plain words."""

import math
import textwrap
from dataclasses import replace

from pdmbrl.privacy.attacks import attack_limit, attack_limit_with_reward
from pdmbrl.privacy.events import REPLACE
from pdmbrl.privacy.guarantee import Guarantee

_WIDTH = 100
_WEAK, _EMPTY = 0.75, 0.95

_UNITS = {
    "trajectory": "one whole trajectory",
    "owner": "all the trajectories of one owner",
    "label": "one preference label",
    "user_labels": "all the labels of one user",
    "comparison": "one whole comparison (both items and the label)",
    "user": "all the records of one owner (user)",
}
_GAPS = {
    "trajectory": "a person behind several trajectories (an owner column protects them as one)",
    "owner": "a person behind several owner names",
    "label": "the items that were compared; a person behind several labels",
    "user_labels": "the items that were compared; who labelled which pair, and how many",
    "comparison": "a person behind several comparisons (a user-level method protects them as one)",
    "user": "a person behind several user names",
}


def statement(guarantee: Guarantee, *findings: str) -> str:
    """What a release protects and how strongly, or why it protects nothing. Then the `findings`."""
    paragraphs = [*(_private(guarantee) if guarantee.private else _not_private(guarantee)), *findings]
    return wrapped(*paragraphs)


def wrapped(*paragraphs: str) -> str:
    return "\n\n".join(textwrap.fill(paragraph, _WIDTH, break_on_hyphens=False) for paragraph in paragraphs)


def with_caveats(guarantee: Guarantee, *caveats: str) -> Guarantee:
    """Add sentences to the statement and privacy.json. They are published, so no record may decide them."""
    if not caveats:
        return guarantee
    return replace(guarantee, details=guarantee.details | {"caveats": [*_caveats(guarantee), *caveats]})


def _caveats(guarantee: Guarantee) -> list[str]:
    return list(guarantee.details.get("caveats", ()))


def _private(guarantee: Guarantee) -> list[str]:
    return [
        *strength_in_words(guarantee),
        "Covered: every file in release/, and anything computed from those files alone. privacy.json lists "
        "each mechanism, so that anyone can recompute the guarantee.",
        f"Not covered: {'; '.join(_gaps(guarantee))}.",
        *(f"Caveat: {caveat}" for caveat in caveats_of(guarantee)),
    ]


def strength_in_words(guarantee: Guarantee) -> list[str]:
    if not guarantee.private:
        return _not_private(guarantee)
    paragraphs = [
        f"This release is differentially private, with {_strength(guarantee)}.",
        _meaning(guarantee),
    ]
    if guarantee.reward is not None:
        epsilon, delta = guarantee.combined
        accuracy = attack_limit_with_reward(guarantee).accuracy
        paragraphs += [
            f"Its reward was learned from preferences, with {_strength(guarantee.reward)}.",
            _meaning(guarantee.reward),
            f"For someone in both datasets the two add up to {_pair(epsilon, delta)}, and the attacker is "
            f"right {how_often(accuracy)}.{weakness(accuracy)}",
        ]
    return paragraphs


def _gaps(guarantee: Guarantee) -> list[str]:
    return [
        *filter(None, (gap_of(part.unit) for part in _parts(guarantee))),
        "other runs on the same data, tuning included (`pdmbrl ledger` adds them up)",
        "the tensorboard/ and sensitive/ folders",
        "floating-point and timing side channels",
    ]


def gap_of(unit: str) -> str | None:
    return _GAPS.get(unit)


def caveats_of(guarantee: Guarantee) -> list[str]:
    return [caveat for part in _parts(guarantee) for caveat in _caveats(part)]


def unit_in_words(unit: str) -> str:
    return _UNITS.get(unit, unit)


def _parts(guarantee: Guarantee) -> list[Guarantee]:
    return [guarantee] if guarantee.reward is None else [guarantee, guarantee.reward]


def _not_private(guarantee: Guarantee) -> list[str]:
    reasons = _reasons(guarantee)
    if guarantee.reward is not None:
        reasons += [f"for its learned reward, {reason}" for reason in _reasons(guarantee.reward)]
    return [
        "This release is NOT private. Treat it as you would the data itself, and do not publish it.",
        f"Why: {'; '.join(reason.rstrip('.') for reason in reasons)}.",
    ]


def _reasons(guarantee: Guarantee) -> list[str]:
    return list(guarantee.reasons) or (["no noise was added"] if guarantee.epsilon == math.inf else [])


def _strength(guarantee: Guarantee) -> str:
    return f"{_pair(guarantee.epsilon, guarantee.delta)}, for {unit_in_words(guarantee.unit)}"


def _pair(epsilon: float, delta: float) -> str:
    return f"epsilon = {rounded_up(epsilon):g} and delta = {delta:g}"


def _meaning(guarantee: Guarantee) -> str:
    replaced = any(event.neighbouring == REPLACE for event in guarantee.events)
    change, unit = "Changing" if replaced else "Adding or removing", unit_in_words(guarantee.unit)
    if guarantee.epsilon > 10:
        odds = "changes the odds of any result by a factor of up to e^epsilon: a weak promise."
    else:
        slack = f", give or take a chance of {guarantee.delta:g}" if guarantee.delta else ""
        odds = (
            f"makes any result at most {rounded_up(math.exp(guarantee.epsilon)):,g} times as likely{slack}."
        )
    accuracy = attack_limit(guarantee).accuracy
    return (
        f"{change} {unit} {odds} With this run's noise, someone who knows all the other data, and must tell "
        f"the two cases apart, is right {how_often(accuracy)}, where a coin toss gives 50%."
        f"{weakness(accuracy)}"
    )


def how_often(accuracy: float) -> str:
    percent = rounded_up(100 * accuracy)
    return f"at most {percent:g}% of the time" if percent < 100 else "up to every time"


def weakness(accuracy: float) -> str:
    """A sentence to append, where an attacker's `accuracy` may be nearer to certainty than to a coin toss."""
    if accuracy <= _WEAK:
        return ""
    return f" That promises {'little' if accuracy <= _EMPTY else 'next to nothing'} against such an attacker."


def rounded_up(value: float, digits: int = 3) -> float:
    """A bound, shortened so that it is still a bound."""
    if value <= 0 or value == math.inf:
        return value
    scale = 10.0 ** (digits - 1 - math.floor(math.log10(value)))
    return math.ceil(round(value * scale, 9)) / scale
