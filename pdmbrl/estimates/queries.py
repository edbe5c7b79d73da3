"""The mechanisms of an estimate: what each is for, and its part of the budget."""

import math
from collections.abc import Sequence

from pdmbrl.models.improvement import cell_column
from pdmbrl.privacy.budget import Request
from pdmbrl.privacy.gate import Gate
from pdmbrl.stages.shared.records import Records
from pdmbrl.tasks.schema import Schema

Queries = Gate[Records]
"""A gate `within` a prefix, such as "estimate_", so that each mechanism goes by its short name."""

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
    if tables := sum(cell_column(schema) is not None for schema in schemas):
        asked.append(Request("estimate_cells", 0.4 * tables, rounds=2 * tables))
    return asked
