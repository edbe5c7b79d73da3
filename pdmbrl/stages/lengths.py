"""How long episodes last, and how many end by themselves."""

import math
from dataclasses import dataclass

import numpy as np

from pdmbrl.models.parts import Part
from pdmbrl.privacy.budget import Request
from pdmbrl.privacy.gate import Gate
from pdmbrl.privacy.statistics import quantile
from pdmbrl.stages.shared.records import Records
from pdmbrl.stages.shared.returns import mostly_terminate
from pdmbrl.stages.stage import Parts, Stage

# Of episodes that end by chance, a few in a thousand outlast this many typical ones.
_LONGEST_IN_TYPICAL = 6
_TYPICAL_QUANTILE, _OCTAVES, _SEARCH_ROUNDS = 0.6, (0, 14), 10
_CLEAR_OF_NOISE = 3.5


@dataclass(frozen=True)
class Lengths(Stage):
    horizon: int | None = None
    """Left out, it follows from the measured length."""
    length_share: float = 0.02
    endings_share: float = 0.0
    """For whether episodes terminate, where a model of endings may be learned."""

    def requests(self) -> list[Request]:
        return [
            Request("episode_length", self.length_share, rounds=_SEARCH_ROUNDS),
            Request("termination_rate", self.endings_share),
        ]

    def fit(self, gate: Gate[Records], earlier: Parts) -> Part:
        share = _terminating_share(gate) if self.endings_share else 0.0
        typical = _typical_length(gate) if self.length_share else self.horizon or 0
        # Where most episodes end by themselves, the horizon must not cut them short.
        horizon = self.horizon or typical * (_LONGEST_IN_TYPICAL if mostly_terminate(share) else 1)
        log_odds = -math.log(max(typical / min(share, 1.0) - 1, 0.1)) if share else None
        found = {"typical_length": typical, "terminating_share": share, "ending_log_odds": log_odds}
        return Part(values={"horizon": horizon, **found})

    def untrained(self, earlier: Parts) -> Part:
        return Part(values={"horizon": self.horizon or 1})


def _typical_length(gate: Gate[Records]) -> int:
    octaves, units = np.log2(gate.records.data.lengths), gate.records.episode_units
    return round(2 ** quantile(octaves, units, _TYPICAL_QUANTILE, _OCTAVES, gate, "episode_length"))


def _terminating_share(gate: Gate[Records]) -> float:
    """Of the units, or 0 if noise could account for it. A policy would exploit a model of none."""
    records = gate.records
    any_ended = np.bincount(records.episode_units, records.data.terminated[records.data.last_rows]) > 0
    share = float(gate.mean("termination_rate", [any_ended[:, None].astype(np.float64)], 1.0)[0])
    return share if share > _CLEAR_OF_NOISE * gate.mean_noise("termination_rate", 1.0) else 0.0
