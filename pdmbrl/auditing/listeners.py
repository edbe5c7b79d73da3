"""Recording a run's noised answers, and giving the same answers to a run on other records.

Given the same answers, a sound pipeline releases the same bytes whatever the records. And with or without one
unit, each of its queries differs by no more than that query's sensitivity.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
from torch import Tensor

from pdmbrl.auditing.noise import Draws, Test, joint_tests
from pdmbrl.auditing.taps import Answer, Exact, Round
from pdmbrl.privacy.events import Event
from pdmbrl.privacy.randomness import Randomness

# Other units' parts of a float32 sum round differently in a batch of another size.
_ROUNDING = 1.01


class DivergenceError(Exception):
    """The pipeline asks what it did not ask of the recorded data, so the records steered it."""


@dataclass
class Recorder:
    """`draws` has every mechanism that is stated, and `last` the last round of each that was asked."""

    draws: dict[str, Draws] = field(default_factory=dict)
    last: dict[str, Round] = field(default_factory=dict)
    answers: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))

    def answer(
        self, name: str, ask: Callable[[], tuple[Answer, Round]], exact: Callable[[], Exact]
    ) -> Answer:
        answer, found = ask()
        self.answers[name].append(deepcopy(answer))
        self.last[name] = found
        if name in self.draws:
            self.draws[name].add(found)
        return answer

    def expect(self, events: Iterable[Event]) -> None:
        self.draws = {event.name: Draws(event) for event in events if event.epsilon is None} | self.draws

    def tests(self) -> Iterator[Test]:
        for name in sorted(self.last.keys() - self.draws.keys()):
            yield Test(0.0, f"`{name}` is asked, and the guarantee does not state it.")
        for each in self.draws.values():
            yield from each.tests()
        yield from joint_tests(list(self.draws.values()))


@dataclass
class Replayer:
    answers: dict[str, list[Any]]
    asked: dict[str, int] = field(default_factory=lambda: defaultdict(int))
    exact: dict[tuple[str, int], Exact] = field(default_factory=dict)

    def answer(
        self, name: str, ask: Callable[[], tuple[Answer, Round]], exact: Callable[[], Exact]
    ) -> Answer:
        index, recorded = self.asked[name], self.answers.get(name, [])
        self.asked[name] += 1
        if index >= len(recorded):
            raise DivergenceError(name)
        # A network's rounds are many, and all alike.
        if not isinstance(recorded[index], Tensor) or index in (0, len(recorded) // 2, len(recorded) - 1):
            self.exact[name, index] = found = exact()
            if isinstance(found, np.ndarray) and found.shape != tuple(recorded[index].shape):
                raise DivergenceError(name)
        return cast(Answer, deepcopy(recorded[index]))


def sensitivity_tests(without: Replayer, loud: Replayer) -> Iterator[Test]:
    largest: dict[str, float] = defaultdict(float)
    for key in without.exact.keys() & loud.exact.keys():
        one, other = without.exact[key], loud.exact[key]
        if isinstance(one, dict) and isinstance(other, dict):
            change = np.array(
                [one.get(name, 0.0) - other.get(name, 0.0) for name in one.keys() | other.keys()]
            )
        else:
            change = np.asarray(other) - np.asarray(one)
        largest[key[0]] = max(largest[key[0]], float(np.nan_to_num(np.linalg.norm(change), nan=np.inf)))
    for name, size in sorted(largest.items()):
        if size > _ROUNDING:
            yield Test(0.0, f"One unit moves `{name}` by {size:.3g} times its stated sensitivity.")


class _SameForEveryUnit:
    """Stands for a generator. It samples every unit, and draws the same rows of one whatever is beside it."""

    def __init__(self) -> None:
        self._generator = np.random.default_rng(0)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._generator, name)

    def binomial(self, trials: int, chance: float) -> int:
        return trials

    def random(self, size: int | tuple[int, ...]) -> np.ndarray:
        shape = (size,) if isinstance(size, int) else size
        return np.broadcast_to(np.arange(1, shape[-1] + 1) * (5**0.5 - 1) / 2 % 1, shape)


class FixedDraws(Randomness):
    def generator(self, name: str, index: int = 0) -> np.random.Generator:
        return cast(np.random.Generator, _SameForEveryUnit())
