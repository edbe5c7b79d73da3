"""Estimates that e8c2dc2 finished or planned. Its verdicts stand as they were given."""

import math
from collections.abc import Sequence
from typing import Any

_BASES = {"doubly robust": "weights", "replay": "model"}
_REASON = "An earlier estimator made this estimate, which could miss rare outcomes and harms that add up."
_ASSUMPTIONS = [
    "Nothing unlogged drove the logged actions and also bore on what followed; no log can show that.",
    "A row holds all that matters for what follows, which was not checked.",
    "No rare outcome is far larger than the usual ones, and no episode was cut off early.",
    "Future units are like these, and the policy's actions are taken as it gives them.",
]


def todays_judgements(stored: Any) -> Any:
    """Of estimate.json, or of the checkpoint that holds its `runs`. Anything else is left for its reader."""
    if not (isinstance(stored, dict) and isinstance(stored.get("runs"), list)):
        return stored
    return stored | {"runs": [_judgement(each) for each in stored["runs"]]}


def _judgement(stored: Any) -> Any:
    if not isinstance(stored, dict) or "basis" in stored:
        return stored
    basis = _BASES.get(str(stored.get("estimator")))
    return stored | {"basis": basis, "horizon": None, "reasons": [_REASON], "assumptions": _ASSUMPTIONS}


def is_earlier_plan(events: Sequence[dict[str, Any]]) -> bool:
    return any(event["name"] == "estimate_search" for event in events)


def noise_multipliers(events: Sequence[dict[str, Any]], asked: Sequence[tuple[float, int]]) -> list[float]:
    """For mechanisms that are `asked` for by share and rounds, to spend what an earlier plan's would have.

    Gaussian mechanisms without sampling add up exactly, in rounds over squared noise. So the earlier events
    still state the guarantee.
    """
    own = [event for event in events if event["name"].startswith("estimate_")]
    if not all(event["noise_multiplier"] for event in own):
        return [0.0] * len(asked)
    budget = sum(event["rounds"] / event["noise_multiplier"] ** 2 for event in own)
    total = sum(share for share, _ in asked)
    return [math.sqrt(rounds * total / (share * budget)) for share, rounds in asked]
