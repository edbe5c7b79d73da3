"""The guarantee of a release, as privacy.json holds it."""

from dataclasses import dataclass, field, replace
from typing import Any

from pdmbrl.privacy.events import Event, json_number


@dataclass(frozen=True)
class Guarantee:
    """What a release promises, as its privacy.json holds it: (`epsilon`, `delta`) for one `unit`.

    `events` are the mechanisms that ran. Any entry in `reasons` says why the promise does not hold, and makes
    `private` false. `reward` is the guarantee of the labels behind a learned reward, where one was used.
    """

    epsilon: float
    delta: float
    unit: str
    accountant: str = "pld"
    events: tuple[Event, ...] = ()
    reasons: tuple[str, ...] = ()
    reward: "Guarantee | None" = None
    details: dict[str, Any] = field(default_factory=dict, hash=False)

    @property
    def private(self) -> bool:
        holds = not self.reasons and self.epsilon < float("inf")
        return holds and (self.reward is None or self.reward.private)

    @property
    def combined(self) -> tuple[float, float]:
        """(epsilon, delta) for someone in both datasets: the plain sum, which holds adaptively."""
        if self.reward is None:
            return self.epsilon, self.delta
        return self.epsilon + self.reward.epsilon, self.delta + self.reward.delta

    def voided(self, reason: str) -> "Guarantee":
        return replace(self, reasons=(*self.reasons, reason))

    def to_json(self) -> dict[str, Any]:
        stated = {
            "private": self.private,
            "epsilon": json_number(self.epsilon),
            "delta": self.delta,
            "unit": self.unit,
            "accountant": self.accountant,
            "events": [event.to_json() for event in self.events],
            "reasons": list(self.reasons),
        }
        if self.details:
            stated["details"] = self.details
        if self.reward is not None:
            epsilon, delta = self.combined
            stated["reward"] = self.reward.to_json()
            stated["combined"] = {"epsilon": json_number(epsilon), "delta": delta}
        return stated

    @classmethod
    def from_json(cls, stated: dict[str, Any]) -> "Guarantee":
        return cls(
            float(stated["epsilon"]),
            stated["delta"],
            stated["unit"],
            stated["accountant"],
            tuple(Event.from_json(event) for event in stated["events"]),
            tuple(stated["reasons"]),
            cls.from_json(stated["reward"]) if "reward" in stated else None,
            stated.get("details", {}),
        )
