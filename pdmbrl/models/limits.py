"""A limit on what a column adds up to, and what a run or an estimate found of it."""

from collections.abc import Mapping
from typing import Any, Literal

from pdmbrl.config.limit_keys import Limit
from pdmbrl.runs.stored import Stored

Verdict = Literal["holds", "exceeded", "undecided"]

LEVEL = 0.9
"""The chance with which a run's intervals are to hold together."""


class ColumnForecast(Stored):
    """One measured column under a run's policy. Every figure is for an average episode, and is noised.

    Attributes:
        estimate: The policy's total, with the interval `low` to `high`. None if nothing could be measured.
        logged: The logged behaviour's.
        change_low: With `change_high`, the interval for the policy's total less the logged one.
        clipped_at: A unit's mean total counts as at most this large. None if its size could not be measured.
    """

    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    logged: float | None = None
    change_low: float | None = None
    change_high: float | None = None
    clipped_at: float | None = None


class LimitFinding(ColumnForecast):
    """That of a limited column.

    Attributes:
        limit: A number, or `logged` for no more than under the logged behaviour.
        verdict: `holds` or `exceeded` if the whole interval is on one side of the limit.
        is_met: Whether the `estimate` is within the limit.
        is_restrained: Whether the limits, together, moved the policy's actions.
    """

    limit: Limit
    verdict: Verdict = "undecided"
    is_met: bool = False
    is_restrained: bool = False


class JudgedLimit(Stored):
    """An estimate's `verdict` on a `limit`, from its interval for that column among its outcomes."""

    limit: Limit
    verdict: Verdict


def limit_settings(
    limits: Mapping[str, LimitFinding], forecasts: Mapping[str, ColumnForecast]
) -> dict[str, Any]:
    """For config.json."""
    parts = {"limits": limits, "forecasts": forecasts}
    return {
        key: {name: each.model_dump() for name, each in part.items()} for key, part in parts.items() if part
    }


def verdict_on(limit: Limit, total: tuple[float, float], change: tuple[float, float]) -> Verdict:
    """From the intervals for a policy's `total`, and for its `change` from the logged one."""
    (low, high), most = (change, 0.0) if limit == "logged" else (total, limit)
    return "holds" if high <= most else "exceeded" if low > most else "undecided"
