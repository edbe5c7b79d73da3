"""A user's own reward and termination, as functions of a step."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import torch
from torch import Tensor

from pdmbrl.common.errors import UserError, blamed_on

StepFunction: TypeAlias = Callable[[Tensor, Tensor, Tensor], Any]
"""(observations, actions, next_observations), each [rows, values] in the task's units -> [rows]."""


@dataclass(frozen=True)
class CheckedFunction:
    """The argument `name`, whose answers become float32 rewards or, with `gives_flags`, booleans."""

    name: str
    function: StepFunction
    gives_flags: bool

    def __call__(self, observations: Tensor, actions: Tensor, next_observations: Tensor) -> Tensor:
        values = self.unchecked(observations, actions, next_observations)
        if self.gives_flags:
            return values.bool()
        if not values.isfinite().all():
            row = int(values.isfinite().int().argmin())
            raise UserError(
                f"{self.name} gives {float(values[row])} for the observation {observations[row].tolist()} "
                f"and the action {actions[row].tolist()}. A model's rollouts can leave the data's range, so "
                "make it finite everywhere. If the world model is released, from=RUN reuses it at no cost."
            )
        return values

    def unchecked(self, *step: Tensor) -> Tensor:
        """Float32 [rows], of the right shape and kind, but perhaps not finite."""
        rows = len(step[0])
        call = f"{self.name}(observations, actions, next_observations)"
        with blamed_on(call, "It is given three tensors of shape [rows, values]."), torch.no_grad():
            # Copies, so that a function that works in place cannot change the rollout.
            answer = self.function(*(part.clone() for part in step))
            if answer is None:
                raise UserError(f"{call} returned None. Make it return one value for each row.")
            values = torch.as_tensor(answer).to(step[0].device, torch.float32)
        if values.shape != (rows,):
            raise UserError(
                f"{call} must give one value for each row, shape [{rows}], but gives {list(values.shape)}. "
                "Take a column as observations[:, 0], and sum over the last axis."
            )
        if self.gives_flags and not ((values == 0) | (values == 1)).all():
            raise UserError(f"{call} must give booleans, or 0 and 1. Compare with a threshold.")
        return values

    def refuse_if_rows_mix(self, *step: Tensor) -> None:
        """For a function that will meet records, where one unit's rows must not change another's answers."""
        together = self.unchecked(*step)
        apart = torch.cat(
            [self.unchecked(*rows) for rows in zip(*(part.split(2) for part in step), strict=True)]
        )
        if not torch.allclose(together, apart, rtol=1e-4, atol=1e-5, equal_nan=True):
            raise UserError(
                f"{self.name} gives a row another answer beside other rows, or from call to call. An "
                "estimate calls "
                "it on the logs, so it must go by each row alone. Take out any mean or maximum over rows."
            )

    def finite(self) -> "CheckedFunction":
        """With 0 for a value that is not finite, for where it meets records: none may make a run fail."""
        return replace(self, function=lambda *step: self.unchecked(*step).nan_to_num(0.0, 0.0, 0.0))

    def digest(self, *step: Tensor) -> str:
        """Tells this function from most others, by its rounded answers to the fixed `step`."""
        first, second = (self.unchecked(*step).nan_to_num().bfloat16().float().cpu() for _ in range(2))
        return hashlib.sha256(first.numpy().tobytes()).hexdigest() if first.equal(second) else "random"


def checked(name: str, function: StepFunction | None) -> CheckedFunction | None:
    """`name` is reward_fn or termination_fn."""
    if function is not None and not callable(function):
        raise UserError(
            f"{name} must be a function of (observations, actions, next_observations), not "
            f"{type(function).__name__}."
        )
    return None if function is None else CheckedFunction(name, function, gives_flags=name == "termination_fn")
