"""The form of privacy.json, which a world model's file repeats."""

import math
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from pdmbrl.config.limits import MAX_ROUNDS
from pdmbrl.runs.limits import MAX_EVENTS
from pdmbrl.runs.stored import Stored, Text

Epsilon = Annotated[
    float,
    Field(ge=0, allow_inf_nan=True),
    BeforeValidator(lambda value: math.inf if value == "inf" else value),
]
Delta = Annotated[float, Field(ge=0, le=1)]


class StatedEvent(Stored):
    name: Text
    mechanism: Text
    unit: Text
    neighbouring: Literal["add_or_remove", "replace"]
    noise_multiplier: Annotated[float, Field(ge=0)] | None = None
    sampling_rate: Annotated[float, Field(gt=0, le=1)] | None = None
    rounds: Annotated[int, Field(ge=0, le=MAX_ROUNDS)] | None = None
    epsilon: Epsilon | None = None
    rho: Epsilon | None = None
    details: dict[str, object] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _has_a_cost(self) -> Self:
        if any(getattr(self, key) is None for key in self.model_fields_set):
            raise ValueError("an event holds a null")
        gaussian = None not in (self.noise_multiplier, self.sampling_rate, self.rounds)
        if not gaussian and self.epsilon is None and self.rho is None:
            raise ValueError("an event does not state its cost")
        return self


class Details(Stored):
    model_config = ConfigDict(extra="allow")

    method: Text | None = None
    caveats: list[Text] = Field(default_factory=list)


class Combined(Stored):
    epsilon: Epsilon
    delta: Annotated[float, Field(ge=0)]


class StatedGuarantee(Stored):
    private: bool
    epsilon: Epsilon
    delta: Delta
    unit: Text
    accountant: Literal["pld", "rdp"]
    events: Annotated[list[StatedEvent], Field(max_length=MAX_EVENTS)]
    reasons: list[Text]
    details: Details = Field(default_factory=Details)
    reward: "StatedGuarantee | None" = None
    combined: Combined | None = None

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        holds = not self.reasons and self.epsilon < math.inf and (self.reward is None or self.reward.private)
        if self.private != holds:
            raise ValueError("`private` contradicts its epsilon and reasons")
        if self.private and not self.events:
            raise ValueError("it lists no events")
        reward = self.reward
        if reward is None and "reward" in self.model_fields_set:
            raise ValueError("`reward` is null")
        total = reward and Combined(epsilon=self.epsilon + reward.epsilon, delta=self.delta + reward.delta)
        if self.combined != total:
            raise ValueError("`combined` is not the sum of its parts")
        return self

    def check_covers(self, model: "StatedGuarantee") -> None:
        """Raise ValueError unless this is the guarantee of `model`, with what a policy stage adds."""
        same = ("epsilon", "delta", "unit", "accountant", "events")
        differs = any(getattr(self, key) != getattr(model, key) for key in same)
        differs |= self.details.model_dump(exclude={"caveats"}) != model.details.model_dump(
            exclude={"caveats"}
        )
        if differs or not {*model.reasons, *model.details.caveats} <= {*self.reasons, *self.details.caveats}:
            raise ValueError("it is not the guarantee that the world model beside it states")
