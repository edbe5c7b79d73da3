"""What each limited column adds up to in the logs, and what a departure from the usual action does to that.

As for the advantages, a step's later values are regressed on its features times its departure. But a limit is
on a plain sum, and needs an error that can be stated. So nothing is discounted, no fitted value stands in for
what came later, and the fit is released unshrunk too.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.linalg import block_diag

from pdmbrl.models.costs import WINDOW, Costs, LoggedTotal
from pdmbrl.models.parts import Part
from pdmbrl.privacy.budget import Request
from pdmbrl.privacy.gate import Gate
from pdmbrl.privacy.statistics import Floats
from pdmbrl.stages.shared.cost_effects import Design, measure_cost_effects
from pdmbrl.stages.shared.departures import CALIBRATION_ROUNDS, DEPARTURE_MEANS, measure_departures
from pdmbrl.stages.shared.records import Records
from pdmbrl.stages.shared.regression import Inputs, measure_steps
from pdmbrl.stages.shared.shrinkage import shrunk_together
from pdmbrl.stages.shared.steps import Table
from pdmbrl.stages.shared.tails import measure_tails
from pdmbrl.stages.stage import Parts, Stage

# The weights of a unit's episodes, of its total and of that total's square, in one query.
_WEIGHTS = np.array([0.3, 1.0, 0.5])
# Of the units that may lie unseen past the clip, this part is allowed for in the error.
_OF_THE_HIDDEN = 0.3


@dataclass(frozen=True)
class MeasuredCosts(Stage):
    columns: tuple[str, ...]
    share: float
    """For the groundwork: the features, and the calibration of the clone."""
    effects_share: float
    """For the columns' totals and their slopes."""
    curvature_share: float
    """For how they bend with the amounts, if there are any."""

    def requests(self) -> list[Request]:
        columns = len(self.columns)
        mechanisms = {
            "rows": (0.04 * self.share, 1),
            "episodes": (0.04 * self.share, 1),
            "features": (0.22 * self.share, 1),
            "calibration": (0.32 * self.share, CALIBRATION_ROUNDS),
            "habits": (0.1 * self.share, DEPARTURE_MEANS),
            "tail": (0.28 * self.share, 2 + DEPARTURE_MEANS + 5 * columns),
            "sizes": (0.14 * self.effects_share, columns),
            "totals": (0.14 * self.effects_share, columns),
            "baseline": (0.04 * self.effects_share, columns),
            "rough_slopes": (0.12 * self.effects_share, columns),
            "slopes": (0.56 * self.effects_share, columns),
            "shape": (0.15 * self.curvature_share, 1),
            "rough_curvature": (0.15 * self.curvature_share, columns),
            "curvature": (0.7 * self.curvature_share, columns),
        }
        return [
            Request(f"costs_{name}", share, rounds=rounds) for name, (share, rounds) in mechanisms.items()
        ]

    def untrained(self, earlier: Parts) -> Part:
        return Part(values={"columns": list(self.columns)})

    # One unit's overflow stays in its own rows, and the gate counts those as zero.
    @np.errstate(all="ignore")
    def fit(self, gate: Gate[Records], earlier: Parts) -> Part:
        gate, records = gate.within("costs_"), gate.records
        named = self.untrained(earlier)
        length = max(earlier.lengths.typical_length or earlier.lengths.horizon, 1)
        if (steps := measure_steps(gate, length)) is None:
            return named
        departures = measure_departures(earlier.release.behaviour, steps, gate)
        design = Design.measure(departures, gate)
        episodes = np.bincount(records.episode_units).astype(np.float64)
        most = measure_tails(episodes[:, None], np.ones(1), np.ones(1), gate, "episodes").edges.item()
        totals, fits, lengths = [], [], []
        for name in self.columns:
            costs = records.data.measures[name]
            total, variance, weight = _logged_total(costs, np.minimum(episodes / most, 1), gate)
            lengths.append(max(steps.rows / max(weight * most, 1), 1))
            # The size of a rare value, for which each clip must leave room. It is small for a common one.
            surprise = min(total.clipped_at, variance / max(abs(total.mean), 1e-300))
            row = surprise * math.sqrt(min(lengths[-1], WINDOW))
            later = _unforeseen(costs, total.mean, lengths[-1], departures.features.inputs, row, gate)
            fits.append(measure_cost_effects(design, later, row, gate))
            totals.append(total)
        found = {
            "projection": design.projection,
            "calibration": departures.calibration,
            "spreads": departures.spreads,
            "shape": design.shape,
            "directions": block_diag(*(terms.directions for terms in design.terms)),
            "sizes": np.concatenate([terms.sizes for terms in design.terms]),
            **{name: np.stack([getattr(fit, name) for fit in fits]) for name in fits[0]._fields},
        }
        part = Part(
            {name: torch.from_numpy(values).float() for name, values in found.items()},
            {**named.values, "length": float(np.mean(lengths)), "totals": [dict(total) for total in totals]},
        )
        try:
            Costs.of(earlier.spaces.schema, part)
        except ValueError:  # An overflow must not cost the run its other parts.
            return named
        return part


def _logged_total(costs: Table, weights: Floats, gate: Gate[Records]) -> tuple[LoggedTotal, float, float]:
    """Also gives the variance of a unit's mean total, and the mean of the `weights` [units]. All are noised.

    A weight is the unit's number of episodes, over the most that count.
    """
    records = gate.records
    totals = records.unit_means(np.add.reduceat(costs, records.data.offsets[:-1], dtype=np.float64))
    tail = measure_tails(totals[:, None], np.ones(1), np.ones(1), gate, "sizes")
    edge, bound = tail.edges.item(), float(np.linalg.norm(_WEIGHTS))
    rows = weights[:, None] * _WEIGHTS * (totals / edge).clip(-1, 1)[:, None] ** np.arange(3)
    (weight, first, second), noises = (
        gate.mean("totals", [rows], bound) / _WEIGHTS,
        gate.mean_noise("totals", bound) / _WEIGHTS,
    )
    weight = max(weight, noises[0], 1 / gate.count)
    mean = first / weight
    variance = max((second + noises[2]) / weight - mean**2, noises[2])
    errors = [math.sqrt(variance * weight / gate.count), noises[1], mean * noises[0]]
    error = math.hypot(*errors, _OF_THE_HIDDEN * tail.hidden.item() / gate.count) / weight
    total = LoggedTotal.model_construct(
        mean=float(edge * mean), error=float(edge * error), clipped_at=edge, is_seen=tail.is_seen.item()
    )
    return total, edge**2 * variance, weight


def _unforeseen(
    costs: Table, total: float, length: float, inputs: Inputs, row: float, gate: Gate[Records]
) -> Table:
    """[rows]: the sum of a step's own and later `costs`, less what its time and its state foretell."""
    steps = inputs.steps
    usual = total / length * (length - steps.times).clip(1, WINDOW)
    later: Table = costs + steps.sums_after(costs, WINDOW) - usual.astype(np.float32)
    found = inputs.whole_moments(later[:, None], gate, "baseline", row * math.sqrt(inputs.features.shape[1]))
    later -= inputs.features @ shrunk_together(found.mean[:, 0], found.variance).astype(np.float32)
    return later
