"""How far the units' values reach, from a noised histogram of their sizes by octave."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pdmbrl.privacy.gate import Gate
from pdmbrl.privacy.statistics import Floats
from pdmbrl.stages.shared.records import Records

_EDGES = np.exp2(np.arange(-28, 44, dtype=np.float64))
# In deviations of the noise: what an octave needs beside one that is surely full. Of so many empty octaves,
# noise would fill one now and then, so the need grows with the logarithm of the gap. Noise then makes an
# edge over four times too far in about 1 column of 3,000.
_CLEAR_OF_NOISE, _WITH_THE_GAP, _SURELY_FULL = 3.2, 0.6, 5.3
# What a value counts as, in upper edges of its octave. It is on the high side, since all may lie at that
# edge.
_MIDDLE = 0.82


@dataclass(frozen=True)
class Tails:
    """Noised, and each [columns]."""

    edges: Floats
    """The upper edge of the furthest octave that stands out from the noise."""
    sizes: Floats
    """The root mean square."""
    hidden: Floats
    """The number of units that a further octave may hold unseen."""
    is_seen: NDArray[np.bool_]
    """Whether any octave stands out, but that of zero. If not, the edge is a guess."""
    counts: Floats
    """[columns, octaves], with 0 past the edge."""

    def passed_by(self, units: float) -> float:
        """About the size that so many `units` pass in the first column, or half of all, if that is fewer."""
        beyond = np.maximum.accumulate(np.append(0.0, self.counts[0, :0:-1].cumsum()))
        octave = np.interp(min(units, beyond[-1] / 2), beyond, np.log2(_EDGES[::-1]))
        return float(2**octave if self.is_seen[0] else self.edges[0])


def measure_tails(
    values: Floats,
    weights: Floats,
    guesses: Floats,
    gate: Gate[Records],
    name: str,
    bound: float | None = None,
) -> Tails:
    """Of `values` [units, columns]. A column's share of the budget is the square of its weight.

    `guesses` [columns] are public or noised, and stand for the edges where nothing is seen. A value of 0
    casts no vote, so the votes' `bound` may be less than the weights' norm.
    """
    (units, columns), octaves = values.shape, np.arange(len(_EDGES))
    places = np.searchsorted(_EDGES, np.nan_to_num(np.abs(values))).clip(max=len(_EDGES) - 1)
    bins, bound = (places + len(_EDGES) * np.arange(columns)).ravel(), bound or float(np.linalg.norm(weights))
    voters, votes = np.repeat(np.arange(units), columns), (weights * (places > 0)).reshape(-1, 1)
    tally = gate.tally(name, voters, bins, votes, columns * len(_EDGES), bound)
    counts = tally.reshape(columns, -1) / weights[:, None]
    noise = gate.tally_noise(name, bound) / weights[:, None]
    counts[:, 0] = 0.0
    # A thin tail may lie across an edge, so two octaves together count too.
    pairs = counts + np.roll(counts, 1, 1)
    guessed = np.searchsorted(_EDGES, guesses).clip(max=len(_EDGES) - 1)
    is_sure = counts > _SURELY_FULL * noise + 0.5
    known = np.where(is_sure.any(1), (is_sure * octaves).max(1), guessed)
    gaps = np.abs(octaves - known[:, None]).clip(min=1)
    needed = noise * np.minimum(_CLEAR_OF_NOISE + _WITH_THE_GAP * np.log(gaps), _SURELY_FULL) + 0.5
    is_filled = (counts > needed) | ((pairs > math.sqrt(2) * needed) & (counts > 1.5 * noise))
    is_seen = np.asarray(is_filled.any(1))
    furthest = np.where(is_seen, (is_filled * octaves).max(1), known)
    counts *= octaves <= furthest[:, None]
    squares = (counts * (_MIDDLE * _EDGES) ** 2).sum(1)
    edges = _EDGES[furthest]
    sizes = np.sqrt(np.maximum(squares, edges**2) / gate.count)
    return Tails(edges, sizes, _SURELY_FULL * noise[:, 0] + 1, is_seen, counts)
