"""The mechanisms of an estimate: what each is for, and its part of the budget."""

import math
from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np

from pdmbrl.privacy.budget import Request
from pdmbrl.privacy.statistics import Floats, NoisedMeans
from pdmbrl.privacy.tallies import NoisedTallies
from pdmbrl.privacy.units import Indices
from pdmbrl.tasks.schema import MOST_ONE_HOT, Schema
from pdmbrl.world.survey import Mechanisms

Mechanism = TypeVar("Mechanism", NoisedMeans, NoisedTallies)

BEHAVIOUR_ROUNDS, SPREAD_ROUNDS, VALUE_ROUNDS, EFFECT_ROUNDS = 16, 3, 8, 3
DRIFT_ROUNDS, PAIRS = (3, 5), 2

# For each mechanism: its share, its rounds, and whether it is asked for each policy.
_FIGURES = {
    "return_tail": (0.13, 1, False),
    "return": (0.10, 1, False),
    "gain_tail": (0.09, 1, True),
    "gain": (0.24, 1, True),
}
_FITS = {
    "sizes": (0.04, 2, False),
    "lengths": (0.04, 1, False),
    "features": (0.07, 1, True),
    "behaviour": (0.11, BEHAVIOUR_ROUNDS + SPREAD_ROUNDS, True),
    "calibration": (0.07, 7, True),
    "support": (0.07, 3, True),
    "drift": (0.05, sum(DRIFT_ROUNDS) + 1, True),
    "thresholds": (0.1, PAIRS + 4, True),
    "values": (0.06, VALUE_ROUNDS, True),
    "effects": (0.04, EFFECT_ROUNDS, True),
    "interplay": (0.03, VALUE_ROUNDS + 2, True),
    "errors": (0.03, 2, True),
}
# Past this many units times epsilon, the fits are near enough, and leave more to the figures.
_AMPLE = 6000.0


def requests(schemas: Sequence[Schema], units: float, epsilon: float) -> list[Request]:
    """For policies with these `schemas`, and the noised number of `units`."""
    of_fits = min(max(math.sqrt(_AMPLE / (units * epsilon)), 0.3), 1.0)
    asked = [
        Request(f"estimate_{name}", times * scale * share, rounds=times * rounds)
        for table, scale in ((_FIGURES, 1.0), (_FITS, of_fits))
        for name, (share, rounds, is_own) in table.items()
        for times in [len(schemas) if is_own else 1]
    ]
    # These are tables with an entry for each value of a large category.
    if tables := sum(largest_category(schema) is not None for schema in schemas):
        asked.append(Request("estimate_cells", 0.4 * tables, rounds=2 * tables))
    return asked


def largest_category(schema: Schema) -> int | None:
    """Its place, if it has too many values to be one-hot."""
    sizes = {index: len(column.codes) for index, column in schema.categories.items()}
    return max(sizes, key=sizes.__getitem__) if max(sizes.values(), default=0) > MOST_ONE_HOT else None


class Queries:
    """Each mechanism by its short name. It counts its rounds over all the policies that ask it."""

    def __init__(self, mechanisms: Mechanisms) -> None:
        self.randomness, self.count = mechanisms.randomness, mechanisms.noised_count
        self._means = {name: mechanisms.means(name) for name in mechanisms.plans}
        self._tallies = {name: mechanisms.tallies(name) for name in mechanisms.plans}
        self._asked = dict.fromkeys(mechanisms.plans, 0)

    def mean_noise(self, name: str, bound: float) -> float:
        return self._means[f"estimate_{name}"].deviation(bound)

    def tally_noise(self, name: str, bound: float) -> float:
        return self._tallies[f"estimate_{name}"].deviation(bound)

    def mean(self, name: str, blocks: Iterable[Floats], bound: float) -> Floats:
        """As `NoisedMeans.ask`."""
        return self._next(self._means, name).ask(blocks, bound)

    def tally(
        self, name: str, units: Indices, bins: Indices, values: np.ndarray, size: int, bound: float
    ) -> Floats:
        """As `NoisedTallies.ask`."""
        return self._next(self._tallies, name).ask(units, bins, values, size, bound)

    def _next(self, mechanisms: dict[str, Mechanism], name: str) -> Mechanism:
        """Means and tallies of one name share its rounds, so that no noise is drawn twice."""
        mechanism = mechanisms[name := f"estimate_{name}"]
        mechanism.answered = self._asked[name]
        self._asked[name] += 1
        return mechanism
