"""Training runs of releases 5ea8177 and e8c2dc2, which divided their budget but stored no plan.

Such a run gets today's stages, fitted to the mechanisms that it was charged for and to the networks that it
has begun. What it was charged for and today's stages do not ask stays charged, and is never drawn.
"""

import math
import shutil
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pdmbrl.migrations.readings import reads_leniently
from pdmbrl.privacy.events import Event
from pdmbrl.runs.files import explained_write_errors
from pdmbrl.runs.folder import RunFolder
from pdmbrl.runs.lifecycle import Start

REASON = "As the earlier release that began this run had it."

# The mechanism that each optional share of a stage pays for.
_OPTIONAL = {
    "columns": {
        "values_share": "category_values",
        "constants_share": "constant_columns",
        "kinds_share": "column_kinds",
    },
    "lengths": {"length_share": "episode_length", "endings_share": "termination_rate"},
    "scales": {"spreads_share": "reward_spreads"},
    "category_codes": {"size_share": "unit_size"},
    "behaviour": {"mixture_share": "mixture"},
}
# Of each stage that trains a network: its mechanism and checkpoint, and the group of its keys.
_NETWORKS = {
    "start": ("start", "start"),
    "ending": ("termination", "ending"),
    "behaviour": ("prior", "prior"),
    "dynamics": ("dynamics", "model"),
}


def budget_without_plan(start: Start, folder: RunFolder) -> tuple[float, list[Event]] | None:
    """The noised count and the events, if an earlier release began the run and divided its budget."""
    if not reads_leniently(start) or (saved := folder.load_checkpoint("plan")) is None:
        return None
    return saved[1]["noised_count"], [Event.from_json(event) for event in saved[1]["events"]]


def fitted_stages(
    todays: Sequence[Mapping[str, Any]], events: Sequence[Event], start: Start, folder: RunFolder
) -> Iterator[dict[str, Any]]:
    """Stages as JSON. Those that the old `events` have no mechanism for at all are yet to be left out."""
    paid = {event.name: event for event in events if event.mechanism == "gaussian"}
    survey = (folder.load_checkpoint("statistics") or ({}, {"meta": {}}))[1]["meta"]
    for stated in todays:
        stage, name = dict(stated), stated["stage"]
        stage |= {share: 0.0 for share, mechanism in _OPTIONAL.get(name, {}).items() if mechanism not in paid}
        if name in _NETWORKS and _NETWORKS[name][0] in paid:
            mechanism, group = _NETWORKS[name]
            keys = start.settings.get(group) or {}
            stage["network"] = {
                **stage["network"],
                **_schedule(paid[mechanism], paid),
                **_sizes(survey.get("parts", {}).get(mechanism), keys),
                # A key that asked for natural steps turned a preset's local epochs off.
                **({"local_epochs": 0} if keys.get("optimiser") == "natural" else {}),
            }
        if name == "dynamics":
            stage["holds_out"] = "model_error" in paid
        if "stochastic" in stage and survey:
            stage["stochastic"] = survey.get("samples", False)
        yield stage


def forget_policy(folder: RunFolder) -> None:
    """One that was being learned with other values. Learning it again costs no epsilon."""
    with explained_write_errors(folder.path):
        for path in folder.sensitive.glob("policy.checkpoint*"):
            path.unlink()
    shutil.rmtree(folder.tensorboard / "policy", ignore_errors=True)


def _schedule(event: Event, paid: Mapping[str, Event]) -> dict[str, Any]:
    total = sum(map(_cost, paid.values()))
    share = {"share": float(f"{_cost(event) / total:.2g}")} if total < math.inf else {}
    return {"rounds": event.rounds, "sampling_rate": event.sampling_rate, **share}


def _cost(event: Event) -> float:
    """In 1/sigma^2 of one Gaussian that costs about as much."""
    if not event.noise_multiplier or event.noise_multiplier < 0.05:
        return math.inf
    rate, rounds, precision = event.sampling_rate or 1, event.rounds or 1, event.noise_multiplier**-2
    return rounds * (precision if rate == 1 else rate**2 * math.expm1(precision))


def _sizes(part: Mapping[str, Any] | None, keys: Mapping[str, Any]) -> dict[str, Any]:
    """Before the survey is stored there is no `part`, and no network has begun."""
    sizes = {"members": part["members"], "hidden": part["sizes"][1:-1]} if part else {}
    # Members that disagree of themselves took the place of draws.
    networks = (sizes.get("members") or keys.get("members") or 1) * (keys.get("snapshots") or 1)
    return sizes if networks == 1 else sizes | {"draws": keys.get("draws") or 0}
