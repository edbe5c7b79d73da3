"""The objects that a Python caller hands to `train`. All are checked before any budget is spent."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pdmbrl.common.errors import UserError
from pdmbrl.data.trajectories.load import DataSource
from pdmbrl.models.known_rewards import check_finite, check_formula
from pdmbrl.models.world import Spaces
from pdmbrl.nets.module_checks import check_factory
from pdmbrl.nets.modules import ModuleFactory
from pdmbrl.policy.learners import is_built_in
from pdmbrl.privacy.guarantee import Guarantee
from pdmbrl.reports.statement import with_caveats
from pdmbrl.tasks.own_env import EnvSource, task_of
from pdmbrl.tasks.step_functions import CheckedFunction, StepFunction, checked
from pdmbrl.tasks.task import Task

WORLD_PARTS = ("env", "dynamics", "termination_fn")
POLICY_PARTS = ("reward_fn", "termination_fn", "learner")
# Of a size that no observation or action has by chance, so that a function's mixed-up axes show.
_TRIAL_ROWS = 37


@dataclass(frozen=True)
class OwnParts:
    """Each is None where the caller left it out."""

    data: DataSource | None = None
    env: Task | None = None
    reward_fn: CheckedFunction | None = None
    termination_fn: CheckedFunction | None = None
    dynamics: ModuleFactory | None = None
    learner: Any = None

    @classmethod
    def of(
        cls,
        data: DataSource | None = None,
        env: EnvSource | None = None,
        reward_fn: StepFunction | None = None,
        termination_fn: StepFunction | None = None,
        dynamics: ModuleFactory | None = None,
        learner: Any = None,
    ) -> "OwnParts":
        task = None if env is None else task_of(env)
        functions = checked("reward_fn", reward_fn), checked("termination_fn", termination_fn)
        return cls(data, task, *functions, dynamics, learner)

    def given(self) -> list[str]:
        """The arguments that were passed."""
        return [name for name, part in vars(self).items() if part is not None]

    def names(self, arguments: Collection[str]) -> dict[str, str]:
        """What a release calls those of the `arguments` that hold the user's code."""
        stock = {"env": self.env is not None and self.env.registered, "learner": is_built_in(self.learner)}
        own = [name for name in arguments if name in self.given() and not stock.get(name)]
        return {name: _name_of(getattr(self, name)) for name in own}

    def stated_in(self, guarantee: Guarantee, arguments: Collection[str]) -> Guarantee:
        """`guarantee`, saying which of the `arguments` it takes to be public."""
        caveats = [
            f"The `{name}` that this run was given is taken to be public. The guarantee holds only if it was "
            "not made from the protected data, and does not look at it."
            for name in self.names(arguments)
        ]
        stated = guarantee.details.get("caveats", ())
        return with_caveats(guarantee, *(caveat for caveat in caveats if caveat not in stated))

    def checked_digests(self, spaces: Spaces, task: Task | None) -> dict[str, str]:
        """Try out the functions and the network. A resumed run compares what this returns."""
        digests = {"learner": _name_of(self.learner)} if self.learner is not None else {}
        if (env := self.env) is not None:
            bounds = [
                array.tolist()
                for array in (env.observation_low, env.observation_high, env.action_low, env.action_high)
            ]
            digests["env"] = _digest((env.env_id, dict(env.settings), env.horizon, bounds))
        if self.dynamics is not None:
            digests["dynamics"] = _digest(check_factory(self.dynamics, *spaces.dynamics_sizes).architecture())
        for function in filter(None, (self.reward_fn, self.termination_fn)):
            digests[function.name] = function.digest(*_trial_step(spaces, None))
            if task is not None:  # Only an environment's own states show whether a value must be finite.
                function(*_trial_step(spaces, task))
        return digests

    def check_reward(self, formula: str | None, spaces: Spaces, task: Task | None) -> None:
        """Refuse a `reward_fn`, or else a `formula`, that can be known not to be finite."""
        if self.reward_fn is None:
            if formula is not None:
                check_formula(formula, spaces, task)
        # A function that works on ordinary values is spared the extreme ones, on which it may raise.
        elif not self.reward_fn.unchecked(*_trial_step(spaces, task)).isfinite().any():
            check_finite(self.reward_fn.name, self.reward_fn.unchecked, spaces, task)

    def check_for_records(self, spaces: Spaces) -> None:
        for function in filter(None, (self.reward_fn, self.termination_fn)):
            function.refuse_if_rows_mix(*_trial_step(spaces, None))


def ask_for_again(run: object, began_with: Collection[str], given: Collection[str]) -> None:
    if missing := [f"{name}=" for name in began_with if name not in given]:
        raise UserError(
            f"The run in {run} was given {', '.join(missing)} from Python, and no run folder holds objects. "
            f"Pass the same again: pdmbrl.train(pdmbrl.saved_config(out), {'..., '.join(missing)}...)."
        )


def _trial_step(spaces: Spaces, task: Task | None) -> list[Tensor]:
    """Observations, actions and next observations that owe nothing to the data."""
    rng = np.random.default_rng(0)
    size = (2, _TRIAL_ROWS, spaces.observation_dim)
    states = rng.normal(size=size) if task is None else task.resets[: 2 * _TRIAL_ROWS].reshape(size)
    actions = rng.uniform(spaces.action_low, spaces.action_high, (_TRIAL_ROWS, spaces.action_dim))
    return [torch.tensor(values, dtype=torch.float32) for values in (states[0], actions, states[1])]


def _name_of(part: Any) -> str:
    if isinstance(part, Task):
        return part.env_id.rpartition(" ")[2]
    part = part.function if isinstance(part, CheckedFunction) else part
    return str(getattr(part, "__name__", type(part).__name__))


def _digest(facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()
