"""What a mechanism spent, in the form that privacy.json states."""

from dataclasses import asdict, dataclass, field
from typing import Any

ADD_OR_REMOVE = "add_or_remove"
REPLACE = "replace"


@dataclass(frozen=True)
class Event:
    """One mechanism's cost under its own `unit` and `neighbouring` relation.

    A "gaussian" event has `noise_multiplier` (noise over the sensitivity under that relation),
    `sampling_rate` and `rounds`. Any other has a pure `epsilon` or a zCDP `rho`. `details` holds further
    public parameters, which accounting does not need.
    """

    name: str
    mechanism: str
    unit: str
    neighbouring: str = ADD_OR_REMOVE
    noise_multiplier: float | None = None
    sampling_rate: float | None = None
    rounds: int | None = None
    epsilon: float | None = None
    rho: float | None = None
    details: dict[str, Any] = field(default_factory=dict, hash=False)

    def to_json(self) -> dict[str, Any]:
        stated = {key: value for key, value in asdict(self).items() if value not in (None, {})}
        return {key: json_number(value) for key, value in stated.items()}

    @classmethod
    def from_json(cls, stated: dict[str, Any]) -> "Event":
        numbers: dict[str, Any] = {key: float(stated[key]) for key in ("epsilon", "rho") if key in stated}
        return cls(**(stated | numbers))


def json_number(value: Any) -> Any:
    """JSON has no infinity, and null would compare as small, so it is spelt "inf"."""
    return "inf" if value == float("inf") else value
