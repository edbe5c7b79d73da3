"""Recording a run's noised answers, and giving the same answers to a run on other records.

Given the same answers, a sound pipeline releases the same bytes whatever the records. And with or without one
unit, each of its queries differs by no more than that query's sensitivity.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from pdmbrl.auditing.noise import Draws, Test
from pdmbrl.auditing.taps import Answer, Exact, Round
from pdmbrl.privacy.randomness import Randomness

# Other units' parts of a float32 sum round differently in a batch of another size.
_ROUNDING = 1.01


class DivergenceError(Exception):
    """The pipeline asks what it did not ask of the recorded data, so the records steered it."""


@dataclass
class Recorder:
    draws: dict[str, Draws]
    answers: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))

    def answer(
        self, name: str, ask: Callable[[], tuple[Answer, Round]], exact: Callable[[], Exact] | None = None
    ) -> Answer:
        answer, found = ask()
        self.answers[name].append(deepcopy(answer))
        if name in self.draws:
            self.draws[name].add(found)
        return answer


@dataclass
class Replayer:
    answers: dict[str, list[Any]]
    asked: dict[str, int] = field(default_factory=lambda: defaultdict(int))
    exact: dict[tuple[str, int], Exact] = field(default_factory=dict)

    def answer(
        self, name: str, ask: Callable[[], tuple[Answer, Round]], exact: Callable[[], Exact] | None = None
    ) -> Answer:
        index, recorded = self.asked[name], self.answers.get(name, [])
        self.asked[name] += 1
        if index >= len(recorded):
            raise DivergenceError(name)
        if exact is not None:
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
