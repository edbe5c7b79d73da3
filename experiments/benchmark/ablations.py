"""Variants that each leave one mechanism out of the default method. `--variants ablations` runs them all."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

# The improved clone needs no world model, so that gets one round. The fixed noise pairs the runs.
_FROM_THE_LOGS = "policy.choice=improved model.rounds=1 privacy.noise_seed=0"
_STAGES = "pdmbrl.stages"


@dataclass(frozen=True)
class Ablation:
    """Keys of `train`, and stand-ins by their dotted names, for a mechanism that no key turns off."""

    keys: str
    stand_ins: Mapping[str, Callable[..., Any]] = field(default_factory=dict)


def _of_the_regression(keys: str = "", **stand_ins: Callable[..., Any]) -> Ablation:
    places = {
        "measure_curvature": "advantages",
        "_habits": "shared.departures",
        "_borne_out": "shared.effects",
        "_quadratic": "shared.values",
    }
    named = {f"{_STAGES}.{places[name]}.{name}": function for name, function in stand_ins.items()}
    return Ablation(f"{_FROM_THE_LOGS} {keys}".strip(), named)


ABLATIONS = {
    **{f"only-{kind}": Ablation(f"policy.choice={kind}") for kind in ("clone", "improved", "learned")},
    "regression": _of_the_regression(),
    "no-trace": _of_the_regression("advantages.trace=0"),
    "no-cells": _of_the_regression("advantages.cells_share=0"),
    "no-squares": _of_the_regression(_quadratic=lambda inputs, values, gate: 0 * values.values),
    "no-habits": _of_the_regression(_habits=lambda terms, steps, gate: 0 * terms),
    "no-check": _of_the_regression(_borne_out=lambda *_: 1.0),
    "no-curvature": _of_the_regression(measure_curvature=lambda assumed, *_: assumed),
}
