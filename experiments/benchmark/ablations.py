"""Variants that each leave one mechanism out of the default method. `--variants ablations` runs them all."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pdmbrl.stages.shared.effects import Skill, measure_effects

# The improved clone needs no world model, so that gets one round. The fixed noise pairs the runs.
_FROM_THE_LOGS = "policy.choice=improved model.rounds=1 privacy.noise_seed=0"
# For what matters under much noise. There, a model of one round would raise all the other noise.
_WHOLE_RUN = "method=private policy.choice=improved"


@dataclass(frozen=True)
class Ablation:
    """Keys of `train`, and stand-ins by their dotted names, for a mechanism that no key turns off."""

    keys: str
    stand_ins: Mapping[str, Callable[..., Any]] = field(default_factory=dict)


def _regression_with(name: str, stand_in: Callable[..., Any], keys: str = _FROM_THE_LOGS) -> Ablation:
    return Ablation(keys, {f"pdmbrl.stages.{name}": stand_in})


ABLATIONS = {
    **{f"only-{kind}": Ablation(f"policy.choice={kind}") for kind in ("clone", "improved", "learned")},
    "regression": Ablation(_FROM_THE_LOGS),
    "no-trace": _regression_with(
        "advantages.measure_effects",
        lambda departures, values, trace, *rest: measure_effects(departures, values, 0.0, *rest),
    ),
    "no-cells": _regression_with("advantages.cell_weight", lambda schema: 0.0),
    "no-squares": _regression_with("shared.values._quadratic", lambda _, values, gate: 0 * values.values),
    "no-habits": _regression_with("shared.departures._habits", lambda terms, steps, gate: 0 * terms),
    "no-check": _regression_with("shared.effects._borne_out", lambda *_: 1.0),
    "no-closeness": Ablation("method=bc", {"pdmbrl.models.prior._closeness": lambda chances: 1.0}),
    "x-even": Ablation(_FROM_THE_LOGS, {"pdmbrl.models.prior._closeness": lambda chances: 1.0}),
    "x-nosharp": _regression_with("shared.departures._root", lambda *_: 1.0),
    "no-sharpening": _regression_with("shared.departures._root", lambda *_: 1.0, _WHOLE_RUN),
    "no-skill": _regression_with("advantages.measure_skill", lambda *_: Skill(), _WHOLE_RUN),
    "no-curvature": _regression_with("advantages.measure_curvature", lambda assumed, *_: assumed),
}
