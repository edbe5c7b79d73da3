"""Finding a schema's columns among those of another table."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from pdmbrl.common.text import one_line
from pdmbrl.config.limits import MAX_NAME_LENGTH
from pdmbrl.tasks.spelling import BLANKS, folded

NO_OBSERVATION = "no_observation"
"""The column of zeros that stands in where decisions were made without observing anything."""


def places_by_name(wanted: Sequence[str], given: Sequence[str]) -> list[int | None]:
    """Where each wanted name is, letter case and spacing aside. None unless exactly one column fits it."""
    exact, alike = defaultdict(list), defaultdict(list)
    for place, name in enumerate(given):
        exact[one_line(name)[:MAX_NAME_LENGTH]].append(place)
        alike[_key(name)].append(place)
    # Columns that only their case tells apart, such as `v` and `V`, must be named exactly.
    counts = Counter(map(_key, wanted))
    found = (exact[name] or alike[_key(name)] * (counts[_key(name)] == 1) for name in wanted)
    return [places[0] if len(places) == 1 else None for places in found]


def _key(name: str) -> str:
    return re.sub(r"[ _]", "", folded(name.strip(BLANKS)))
