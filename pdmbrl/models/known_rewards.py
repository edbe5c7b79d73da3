"""A stated reward that is not finite everywhere: what is refused for free, and what the rest earns."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from pdmbrl.common.errors import UserError
from pdmbrl.models.spaces import Spaces
from pdmbrl.tasks.formula import Formula
from pdmbrl.tasks.task import Task

Reward = Callable[[Tensor, Tensor, Tensor], Tensor]
"""(observations, actions, next observations), each [rows, columns] -> [rows], perhaps not finite."""

# The square of a reward, summed over a batch, must stay within float32.
_LARGEST_REWARD = 1e15
_ROWS, _BATCHES, _STATES_PER_ACTION = 1024, 64, 64
_DECADES = (-3, 7)
_REMEDY = "Make it finite there, as in log(max(x, 0.001)) or x / max(y, 0.001). No budget was spent."


@dataclass(frozen=True)
class FormulaReward:
    """The `formula` as a world model's reward. A step at which it is not finite earns `otherwise`."""

    formula: Formula
    otherwise: float = 0.0

    def __call__(
        self, observations: Tensor, actions: Tensor, next_observations: Tensor, logged: Tensor | None = None
    ) -> Tensor:
        rewards = self.formula(observations, actions, next_observations, logged)
        return rewards.nan_to_num(*[self.otherwise] * 3).clamp(-_LARGEST_REWARD, _LARGEST_REWARD)


def over_logged_reward(reward: Reward | None) -> FormulaReward | None:
    """The `reward`, if it is a formula that names the logged one. Any outcome is then a part of that."""
    reward = FormulaReward(reward) if isinstance(reward, Formula) else reward
    return reward if isinstance(reward, FormulaReward) and reward.formula.names_reward else None


def check_formula(text: str, spaces: Spaces, task: Task | None) -> None:
    """As `check_finite`. A formula's own numbers show where its domain may begin and end."""
    numbers = [float(number) for number in re.findall(r"\d+\.?\d*(?:[eE][-+]?\d+)?", text)]
    formula = Formula(text, spaces.schema)

    def reward(observations: Tensor, actions: Tensor, reached: Tensor) -> Tensor:
        """Finite if it is so for one of a few logged rewards, whose range is not public."""
        tried = [actions.new_full(actions.shape[:1], logged) for logged in (0.5, -2.0, 1e4)]
        rewards = torch.stack([formula(observations, actions, reached, logged) for logged in tried])
        return rewards.nan_to_num(*[math.inf] * 3).amin(0)

    check_finite("reward_formula", reward, spaces, task, numbers)


def check_finite(
    name: str, reward: Reward, spaces: Spaces, task: Task | None, numbers: Iterable[float] = ()
) -> None:
    """Refuse a `reward` that is finite at no made-up step, or at none with some allowed action."""
    steps = _made_up_steps(spaces, task, [number for number in numbers if number < _LARGEST_REWARD])
    finite = (
        [part[row] for part in step] for step in steps for row in reward(*step).isfinite().nonzero()[:, 0]
    )
    found = list(islice(finite, _STATES_PER_ACTION))
    if not found:
        raise UserError(
            f"{name} is not finite at any of {_ROWS * _BATCHES:,} made-up steps. Look for a division by "
            f"zero, the log or root of a negative number, or an overflow. {_REMEDY}"
        )
    for index, column in enumerate(spaces.schema.actions):
        untried = torch.tensor(column.codes or (spaces.action_low[index], spaces.action_high[index]))
        for step in found:
            observations, actions, reached = (part.repeat(len(untried), 1) for part in step)
            actions[:, index] = untried
            untried = untried[~reward(observations, actions, reached).isfinite()]
            if not len(untried):
                break
        else:
            value = column.values_of(untried[:1].numpy())[0]
            raise UserError(
                f"{name} is not finite where {column.name} is {value}, which a policy may choose. {_REMEDY}"
            )


def _made_up_steps(spaces: Spaces, task: Task | None, numbers: list[float]) -> Iterator[list[Tensor]]:
    """Batches of observations, actions and next observations, within what is public of their ranges."""
    rng, schema = np.random.default_rng(0), spaces.schema
    marks = np.array([0.0, 1.0, *numbers])

    def observations() -> np.ndarray:
        shape = _ROWS, spaces.observation_dim
        between = marks[rng.integers(len(marks), size=(2, *shape))]
        near = between[0] + (between[1] - between[0]) * rng.random(shape).round(rng.integers(4))
        # Each row leans its own way, so that many columns are large, or positive, at once.
        decades = rng.uniform(*_DECADES, (_ROWS, 1)) + rng.normal(size=shape) * rng.random((_ROWS, 1)) * 3
        values = np.where(rng.random(shape) < rng.uniform(-1, 2, (_ROWS, 1)), near, 10**decades)
        values *= np.where(rng.random(shape) < rng.uniform(-1, 1.5, (_ROWS, 1)), -1, 1)
        if task is not None:
            values = values.clip(task.observation_low, task.observation_high)
            values[: _ROWS // 8] = task.resets[rng.integers(len(task.resets), size=_ROWS // 8)]
        return values

    for _ in range(_BATCHES):
        actions = rng.uniform(spaces.action_low, spaces.action_high, (_ROWS, spaces.action_dim))
        step = observations(), actions, observations()
        kinds = schema.observations, schema.actions, schema.observations
        for part, columns in zip(step, kinds, strict=True):
            for index, column in enumerate(columns):
                if column.codes:
                    part[:, index] = rng.choice(column.codes, _ROWS)
        yield [torch.tensor(part, dtype=torch.float32) for part in step]
