"""What an estimate releases, as estimate.json holds it."""

import math
from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from pdmbrl.runs.stored import Stored, Text

ESTIMATE_FILE = "estimate.json"

Basis = Literal["propensities", "weights", "model"]

# JSON has no infinity, so the ends of an interval that says nothing are words.
_End = Annotated[
    float,
    Field(ge=-math.inf, allow_inf_nan=True),
    BeforeValidator(lambda value: float(value) if value in ("inf", "-inf") else value),
]


class Judgement(Stored):
    """One policy beside the logged behaviour. Returns are sums over an episode, and every value is noised.

    Attributes:
        run: The name of the policy's folder.
        policy_sha256: Of its policy.safetensors.
        estimator: `doubly robust`, or `replay` for the logged episodes played again in a world model.
        basis: What the verdict rests on: logged `propensities`, fitted `weights`, or the world `model`.
        verdict: `better` or `worse` if the interval for the gain leaves out 0, and else `undecided`.
        estimate: The policy's expected return, with the interval `low` to `high`. None where these logs
            cannot judge the policy.
        logged: The logged behaviour's, with `logged_low` and `logged_high`.
        gain: Their difference, with `gain_low` and `gain_high`.
        statistical_error: The gain's standard error from sampling and from the privacy noise.
        model_error: The deviation that is allowed for the estimator's own error.
        beyond_logs: The share of the policy's steps that the logs say little about.
        horizon: The steps that a return covers, or None for whole episodes.
        reasons: Why the verdict is what it is, in sentences.
        assumptions: What it assumes, in one sentence each.
    """

    run: Text
    policy_sha256: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
    estimator: Literal["doubly robust", "replay"]
    basis: Basis
    verdict: Literal["better", "worse", "undecided"]
    estimate: float | None
    low: _End
    high: _End
    logged: float
    logged_low: _End
    logged_high: _End
    gain: float | None
    gain_low: _End
    gain_high: _End
    statistical_error: float
    model_error: float
    beyond_logs: Annotated[float, Field(ge=0, le=1)]
    horizon: int | None
    reasons: list[Text]
    assumptions: list[Text]


def surest_gain(judgements: Iterable[Judgement]) -> Judgement:
    """The one that stands for several."""
    return max(judgements, key=lambda judgement: judgement.gain_low)


class StatedEstimate(Stored):
    level: Annotated[float, Field(gt=0, lt=1)]
    set_aside: bool
    """Whether its units were set aside from the run's own data."""
    runs: Annotated[list[Judgement], Field(min_length=1)]
