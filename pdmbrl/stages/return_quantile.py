"""The least return of the episodes that are cloned, where only the better ones are."""

import math
from dataclasses import dataclass

import numpy as np

from pdmbrl.models.parts import Part
from pdmbrl.privacy.budget import Request
from pdmbrl.privacy.gate import Gate
from pdmbrl.privacy.statistics import quantile
from pdmbrl.stages.shared.records import Records
from pdmbrl.stages.shared.returns import RETURN_SPAN
from pdmbrl.stages.stage import Parts, Stage


@dataclass(frozen=True)
class ReturnQuantile(Stage):
    keep: float
    """The share of the episodes that reach it."""
    share: float = 0.01

    def requests(self) -> list[Request]:
        return [Request("return_quantile", self.share, rounds=12)] if self.keep < 1 else []

    def fit(self, gate: Gate[Records], earlier: Parts) -> Part:
        if self.keep == 1:
            return Part()
        scale, records = float(earlier.release.simulator.targets.scale[-1]), gate.records
        values = np.arcsinh(records.returns / scale)
        least = quantile(values, records.episode_units, 1 - self.keep, RETURN_SPAN, gate, "return_quantile")
        return Part(values={"least_return": scale * math.sinh(least)})
