"""What a vector environment's `reset` is asked for, and each environment's own start states."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from pdmbrl.common.errors import UserError
from pdmbrl.loading.batched import BatchedWorldModel
from pdmbrl.models.arguments import whole_number
from pdmbrl.models.env_spaces import Array, Observations

Seeds: TypeAlias = int | Sequence[int | None] | None
Options: TypeAlias = Mapping[str, Any] | Sequence[Mapping[str, Any] | None] | None

_OPTIONS = ("reset_mask", "start_states")
_MOST_DRAWN_AT_ONCE = 32


@dataclass
class _Stream:
    generator: np.random.Generator
    waiting: list[Array] = field(default_factory=list)
    count: int = 1


class Starts:
    """Each environment's start states, which depend on its own seed alone. The first is `WorldModelEnv`'s."""

    def __init__(self, model: BatchedWorldModel) -> None:
        self._model = model
        self._streams: dict[int, _Stream] = {}

    def seed(self, index: int, seed: int | None) -> None:
        self._streams[index] = _Stream(np.random.default_rng(seed))

    def following(self, index: int) -> Array:
        """[observation_dim]"""
        if index not in self._streams:
            self.seed(index, None)
        stream = self._streams[index]
        if not stream.waiting:  # Drawing many costs little more than drawing one.
            self._model.seed(int(stream.generator.integers(2**62)))
            stream.waiting, stream.count = list(self._model.reset(stream.count)), _MOST_DRAWN_AT_ONCE
        return stream.waiting.pop()


def seeds_of(seed: Seeds, count: int) -> list[int | None]:
    if seed is None:
        return [None] * count
    if not isinstance(seed, Sequence | np.ndarray):
        first = whole_number("seed", seed, 0, 2**128)
        return list(range(first, first + count))
    if len(seed) != count:
        raise UserError(
            f"seed lists {len(seed)} seeds. Give one number, or one for each of {count} environments."
        )
    return [None if own is None else whole_number("seed", own, 0, 2**128) for own in seed]


def requested_starts(
    options: Options, start_states: Any, observations: Observations, count: int
) -> dict[int, Array | None]:
    """The environments to reset, each with the state to begin at, or None to draw one."""

    def read(own: Any) -> tuple[Array, Array | None]:
        if not isinstance(own := own or {}, Mapping):
            raise UserError(f"An environment's options must be a mapping, but are {own!r}.")
        if unknown := [key for key in own if key not in _OPTIONS]:
            raise UserError(f"reset has no option {unknown[0]!r}. Its options are {' and '.join(_OPTIONS)}.")
        given = own.get("start_states", start_states)
        mask = _mask(own["reset_mask"], count) if "reset_mask" in own else np.broadcast_to(True, count)
        return mask, None if given is None else observations.states(given, count)

    if not isinstance(options, Sequence):
        requests = [read(options)] * count
    elif len(options) == count:
        requests = list(map(read, options))
    else:
        raise UserError(
            f"options lists {len(options)}. Give one mapping, or one for each of {count} environments."
        )
    return {
        index: None if states is None else states[index]
        for index, (mask, states) in enumerate(requests)
        if mask[index]
    }


def _mask(given: Any, count: int) -> Array:
    mask = np.asarray(given)
    if mask.shape != (count,) or mask.dtype != bool or not mask.any():
        raise UserError(f"reset_mask must be an array of {count} booleans, of which at least one is True.")
    return mask
