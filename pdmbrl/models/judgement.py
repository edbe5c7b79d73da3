"""What an estimate releases, as estimate.json holds it."""

import math
from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from pdmbrl.models.limits import JudgedLimit
from pdmbrl.runs.stored import Stored, Text

ESTIMATE_FILE = "estimate.json"

Basis = Literal["propensities", "weights", "model"]
Verdict = Literal["better", "worse", "undecided"]
_Share = Annotated[float, Field(ge=0, le=1)]

# JSON has no infinity, so the ends of an interval that says nothing are words.
_End = Annotated[
    float,
    Field(ge=-math.inf, allow_inf_nan=True),
    BeforeValidator(lambda value: float(value) if value in ("inf", "-inf") else value),
]


class Figures(Stored):
    """A sum over an episode, of the reward or of an outcome. Every value is noised.

    Attributes:
        estimate: Its mean under the policy, with the interval `low` to `high`. None where these logs cannot
            judge the policy.
        logged: That under the logged behaviour, with `logged_low` and `logged_high`.
        gain: The first less the second, with `gain_low` and `gain_high`.
    """

    estimate: float | None
    low: _End
    high: _End
    logged: float
    logged_low: _End
    logged_high: _End
    gain: float | None
    gain_low: _End
    gain_high: _End


class GroupJudgement(Figures):
    """The `Figures` of one group's return.

    Attributes:
        verdict: As for all, by the group's own interval.
        may_be_harmed: Whether the logs point to a loss for it, or the policy goes beyond its logs.
        share: Of all episodes.
        beyond_logs: The share of its steps that its logs say little about.
        reasons: Why it may be harmed, or has no figure.
        outcomes: By column.
    """

    verdict: Verdict
    may_be_harmed: bool
    share: _Share
    beyond_logs: _Share
    reasons: list[Text]
    outcomes: dict[Text, Figures]


class Judgement(Figures):
    """One policy beside the logged behaviour: the `Figures` of its return, and what they rest on.

    Attributes:
        run: The name of the policy's folder.
        policy_sha256: Of its policy.safetensors, and of any `rule`, or `allowed` other than the run's.
        estimator: `doubly robust`, or `replay` for the logged episodes played again in a world model.
        basis: What the verdict rests on: logged `propensities`, fitted `weights`, or the world `model`.
        verdict: `better` or `worse` if the interval for the gain leaves out 0, and else `undecided`.
        statistical_error: The gain's standard error from sampling and from the privacy noise.
        model_error: The deviation that is allowed for the estimator's own error.
        beyond_logs: The share of the policy's steps that the logs say little about.
        horizon: The steps that a return covers, or None for whole episodes.
        reasons: Why the verdict is what it is, in sentences.
        assumptions: What it assumes, in one sentence each.
        rule: By action column, what was judged in place of the run's policy.
        allowed: The formula that the judged actions keep.
        outcomes: By column.
        limits: By column. Each has its figures among the `outcomes`.
        groups: By their value of `by`, the largest first.
    """

    run: Text
    policy_sha256: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
    estimator: Literal["doubly robust", "replay"]
    basis: Basis
    verdict: Verdict
    statistical_error: float
    model_error: float
    beyond_logs: _Share
    horizon: int | None
    reasons: list[Text]
    assumptions: list[Text]
    rule: dict[Text, Text] = Field(default_factory=dict)
    allowed: Text | None = None
    outcomes: dict[Text, Figures] = Field(default_factory=dict)
    limits: dict[Text, JudgedLimit] = Field(default_factory=dict)
    by: Text | None = None
    groups: dict[Text, GroupJudgement] = Field(default_factory=dict)


def surest_gain(judgements: Iterable[Judgement]) -> Judgement:
    """The one that stands for several."""
    return max(judgements, key=lambda judgement: judgement.gain_low)


class StatedEstimate(Stored):
    level: Annotated[float, Field(gt=0, lt=1)]
    set_aside: bool
    """Whether its units were set aside from the run's own data."""
    runs: Annotated[list[Judgement], Field(min_length=1)]
