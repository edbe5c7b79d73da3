"""Variants that each leave one mechanism out of the default method. `--variants ablations` runs them all."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pdmbrl.stages.shared.effects import Skill, measure_effects

# The fixed noise pairs the runs.
_PAIRED = "privacy.noise_seed=0"
# The improved clone needs no world model, so that keeps its share of the budget but is not trained.
_WITHOUT_A_MODEL = {
    "pdmbrl.stages.dynamics.train": lambda *_: None,
    "pdmbrl.policy.choice.agreement": lambda *_: 0.0,
}


@dataclass(frozen=True)
class Ablation:
    """Keys of `train`, and stand-ins by their dotted names, for a mechanism that no key turns off."""

    keys: str
    stand_ins: Mapping[str, Callable[..., Any]] = field(default_factory=dict)


def _regression_with(name: str, stand_in: Callable[..., Any]) -> Ablation:
    regression = ABLATIONS["regression"]
    return Ablation(regression.keys, {**regression.stand_ins, f"pdmbrl.stages.{name}": stand_in})


ABLATIONS = {
    **{f"only-{kind}": Ablation(f"policy.choice={kind}") for kind in ("clone", "improved", "learned")},
    "no-penalty": Ablation("policy.penalty_weight=0 policy.halt=0"),
    "no-model-noise": Ablation("policy.model_noise=0"),
    "no-anchor": Ablation("policy.anchor=1e-9"),
    "no-natural-steps": Ablation("model.optimiser=adam prior.optimiser=adam"),
    "no-closeness": Ablation("method=bc", {"pdmbrl.models.prior._closeness": lambda chances: 1.0}),
    "regression": Ablation(f"policy.choice=improved {_PAIRED}", _WITHOUT_A_MODEL),
}
ABLATIONS |= {
    "no-trace": _regression_with(
        "advantages.measure_effects",
        lambda departures, values, trace, *rest: measure_effects(departures, values, 0.0, *rest),
    ),
    "no-cells": _regression_with("advantages.cell_weight", lambda schema: 0.0),
    "no-squares": _regression_with("shared.values._quadratic", lambda _, values, gate: 0 * values.values),
    "no-habits": _regression_with("shared.departures._habits", lambda terms, steps, gate: 0 * terms),
    "no-check": _regression_with("shared.effects._borne_out", lambda *_: 1.0),
    "no-skill": _regression_with("advantages.measure_skill", lambda *_: Skill()),
    "no-curvature": _regression_with("advantages.measure_curvature", lambda assumed, *_: assumed),
}
