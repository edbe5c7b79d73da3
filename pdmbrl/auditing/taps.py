"""The real gate, with a listener between it and whoever asks.

The tap calls the gate from outside, so it sees a fault wherever in the gate it lies.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar

import numpy as np
from torch import Tensor

from pdmbrl.privacy.contributions import Array, Floats
from pdmbrl.privacy.gate import Gate, Held, Name, Question
from pdmbrl.privacy.plans import NamesPlan
from pdmbrl.privacy.units import Indices

Answer = TypeVar("Answer")
Exact = Floats | dict[Any, float]
"""What a mechanism would give without noise, in units of its stated sensitivity. A dict holds it by name."""


@dataclass(frozen=True)
class Round:
    """One answer, with its true and its noised sum in units of the sensitivity, and the units it sampled."""

    exact: Floats | None = None
    noised: Floats | None = None
    sampled: Indices | None = None
    question: Question | None = None
    selection: NamesPlan | None = None


class Listener(Protocol):
    def answer(
        self, name: str, ask: Callable[[], tuple[Answer, Round]], exact: Callable[[], Exact]
    ) -> Answer:
        """What the pipeline is told. `ask` runs the mechanism, and `exact` runs it without noise."""


@dataclass(frozen=True)
class TappedGate(Gate[Held]):
    listener: Listener = field(kw_only=True)

    def noised_sum(self, name: str, question: Question) -> Array:
        def scaled(total: Array) -> Floats:
            values = total.double().cpu().numpy() if isinstance(total, Tensor) else total
            return np.asarray(values / question.sensitivity)

        def ask() -> tuple[Array, Round]:
            gate = _Watched(None, self.plans, self.count, self.randomness, self.answered)
            answer = gate.noised_sum(name, question)
            sampled, total = gate.summed[0]
            found = Round(scaled(total), scaled(answer), sampled if question.population else None, question)
            # Every answer is kept, and a network's are used in float32 alone.
            return answer.float() if isinstance(answer, Tensor) else answer, found

        return self.listener.answer(
            self.plans[name].name, ask, lambda: scaled(noiseless(self, name).noised_sum(name, question))
        )

    def names(
        self,
        name: str,
        names: Sequence[Name],
        mentions: Indices,
        owners: Indices,
        most: int,
        log_failure: float,
    ) -> list[Name]:
        """Their votes have no fixed places, so it is the names that pass which are recorded."""

        def ask() -> tuple[list[Name], Round]:
            gate = Gate(None, self.plans, self.count, self.randomness, self.answered)
            selection = NamesPlan(self.plans[name], most, log_failure)
            return gate.names(name, names, mentions, owners, most, log_failure), Round(selection=selection)

        def exact() -> Exact:
            places, votes = noiseless(self, name).noised_votes(name, mentions, owners, most)
            return {names[place]: vote for place, vote in zip(places, votes.tolist(), strict=True)}

        return self.listener.answer(self.plans[name].name, ask, exact)


def noiseless(gate: Gate[object], name: str) -> Gate[None]:
    return Gate(None, {name: replace(gate.plans[name], noise_multiplier=0.0)}, gate.count, gate.randomness)


@dataclass(frozen=True)
class _Watched(Gate[None]):
    summed: list[tuple[Indices, Array]] = field(default_factory=list)

    def clipped_sum(self, question: Question, sampled: Indices, rng: np.random.Generator) -> Array:
        self.summed.append((sampled, total := super().clipped_sum(question, sampled, rng)))
        return total
