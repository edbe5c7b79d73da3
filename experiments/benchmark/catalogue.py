"""The tasks, by name."""

import re
import runpy
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from experiments.benchmark import controllers
from experiments.benchmark.clinic import Clinic
from experiments.benchmark.control import Control, Demo, DmCartpole
from experiments.benchmark.homes import Homes
from experiments.benchmark.pricing import Pricing
from experiments.benchmark.random_problem import RandomProblem
from experiments.benchmark.task import Task
from experiments.benchmark.traps import HiddenHabit, NearlyRight, OnlyASign, Restocking
from experiments.benchmark.trial import Trial
from pdmbrl import UserError

NAMED: dict[str, Callable[[], Task]] = {
    "pricing": lambda: Pricing(variation=0.05),
    "pricing-fixed": lambda: Pricing(variation=0),
    "trial": Trial,
    "clinic": Clinic,
    "nearly-right": NearlyRight,
    "only-a-sign": OnlyASign,
    "hidden-habit": HiddenHabit,
    "restocking": Restocking,
    "homes": lambda: Homes(declares_external=True),
    "homes-by-names": lambda: Homes(declares_external=False),
    "pendulum": Demo,
    "cartpole": lambda: Control("CartPole-v1", controllers.balance_pole, 2000, (0.2, 0.6)),
    "mountain-car": lambda: Control("MountainCarContinuous-v0", controllers.rock_car, 2000, (0.2, 0.7)),
    "lunar-lander": lambda: Control("LunarLander-v3", controllers.land, 3000, (0.2, 0.6)),
    "pusher": lambda: Control("Pusher-v5", controllers.push_puck, 3000, (0.2, 0.9)),
    "dm-balance": lambda: DmCartpole("balance"),
    "dm-swingup": lambda: DmCartpole("swingup"),
}
# Settings are tuned on the random tasks below 100, and never on these.
REPORTED = ["random-190..219", *NAMED]


def expanded(names: list[str]) -> list[str]:
    """`random-3..5` stands for `random-3`, `random-4` and `random-5`."""
    found = []
    for name in names:
        span = re.fullmatch(r"(.+-)(\d+)\.\.(\d+)", name)
        found += [f"{span[1]}{n}" for n in range(int(span[2]), int(span[3]) + 1)] if span else [name]
    return list(dict.fromkeys(found))


@lru_cache(maxsize=1)
def task_named(name: str, module: Path | None = None) -> Task:
    """`module` is a Python file whose own `task_named(name)` gives a task, or None."""
    if not re.fullmatch(r"\w[\w-]*", name):
        raise UserError(f"'{name}' cannot name a task. Use letters, digits and hyphens.")
    if name in NAMED:
        return NAMED[name]()
    if numbered := re.fullmatch(r"random-(\d+)", name):
        return RandomProblem(int(numbered[1]))
    if module and (task := runpy.run_path(str(module))["task_named"](name)):
        return task
    raise UserError(f"There is no task '{name}'. Use random-NUMBER, {', '.join(NAMED)}, or one of --module.")
