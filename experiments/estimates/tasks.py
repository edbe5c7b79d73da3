"""The study's tasks: how each makes a log, how it is read, and what a policy truly returns."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import fields
import homes
import machines
import pandas as pd
import random_tasks
import scripted
import sepsis

import pdmbrl
from pdmbrl.config.schema import reading_keys

sys.path.append(str(Path(__file__).parents[1]))
from table_keys import CLUSTER, HOMES, KNOWLEDGE, MEASUREMENTS, STAYS, config_of

MACHINES = [
    *("columns.obs=wear,load", "columns.action=mode", "columns.episode=machine", "columns.step=week"),
    *("columns.reward=output", "columns.terminated=broke", "action_values.mode=[gentle,hard,service]"),
]
# The estimator was tuned on random tasks below 100.
RANDOM_TASKS = range(200, 260)


@dataclass(frozen=True)
class Task:
    """`write` makes a log in a folder from a seed, and gives the keys that describe it."""

    write: Callable[[Path, int], pdmbrl.TrainConfig]
    true_return: Callable[[Path], float]
    logged_return: Callable[[], float]
    script: Callable[[pdmbrl.TrainConfig], scripted.Script] | None = None
    """Where there is one, its policies are judged in place of learned and spoiled ones."""
    best_return: Callable[[], float] | None = None
    learns: bool = True
    kinds: dict[str, str] = field(default_factory=dict)


def read(config: pdmbrl.TrainConfig) -> pdmbrl.Trajectories:
    return pdmbrl.load_trajectories(config.dataset, reading_keys(config))


def played(score: Callable[[Any], float]) -> Callable[[Path], float]:
    return lambda run: score(pdmbrl.load_policy(run).predict)


def table(
    write: Callable[..., None], units: int, keys: list[str]
) -> Callable[[Path, int], pdmbrl.TrainConfig]:
    def written(work: Path, seed: int) -> pdmbrl.TrainConfig:
        write(work / "log.csv", units, seed)
        return replace(config_of(keys), dataset=str(work / "log.csv"))

    return written


def stays(keys: list[str]) -> Task:
    return Task(
        table(sepsis.write, 15_000, [*STAYS, *keys]),
        played(sepsis.survival),
        lambda: float(sepsis.STARTS[: sepsis.STATES] @ sepsis.values(sepsis.CLINICIANS)[0]),
    )


def heated(keys: list[str]) -> Task:
    return Task(
        table(homes.write, 1000, [*HOMES, *keys]),
        played(homes.mean_return),
        lambda: homes.mean_return(homes.thermostat(20_000, 0), 20_000),
    )


def keys_in(file: Path, **columns: str) -> pdmbrl.TrainConfig:
    keys = json.loads(file.read_text())
    return pdmbrl.TrainConfig(**keys | {"columns": keys["columns"] | columns})


def made_up_field(name: str, **columns: str) -> Task:
    def logged_return() -> float:
        keys = fields.KEYS[name.split("-")[0]]["columns"]
        logs = pd.concat(fields.LOGS[name](seed) for seed in range(900, 912))
        return float(logs[keys.get("reward") or keys["outcome"]].sum() / logs[keys["episode"]].nunique())

    return Task(
        lambda work, seed: keys_in(fields.write(name, work, seed), **columns),
        played(lambda predict: fields.truth(name, predict)["ret"]),
        logged_return,
        scripted.FIELDS[name.split("-")[0]],
    )


def random_task(number: int) -> Task:
    task = random_tasks.Task(number)
    return Task(
        lambda work, seed: keys_in(
            task.write(work, seed, 300 + 6000 // task.horizon if seed < 600 else None)
        ),
        played(lambda predict: task.mean_return(task.of_policy(predict))),
        lambda: task.references[0],
        partial(scripted.of_random_task, task),
        lambda: task.references[1],
        learns=False,
        kinds={
            "rewards": task.rewards,
            "horizon": str(task.horizon),
            "actions": "discrete" if task.choices else "continuous",
        },
    )


TASKS = {
    "sepsis by cluster": stays(CLUSTER),
    "sepsis by measurements": stays(MEASUREMENTS),
    "homes with a formula": heated(KNOWLEDGE),
    "homes by names alone": heated([]),
    "pendulum": Task(
        lambda _, seed: pdmbrl.TrainConfig(dataset=f"demo-1000-seed{seed}", env="none"),
        lambda run: pdmbrl.evaluate(pdmbrl.EvaluateConfig(run, 400, env="Pendulum-v1")).mean_return,
        lambda: float(pdmbrl.load_trajectories("demo-30000-seed99").returns().mean()),
    ),
    "machines": Task(
        table(machines.write, 4000, MACHINES),
        played(machines.mean_return),
        lambda: machines.mean_return(None, 200_000),
    ),
    "dosing": made_up_field("dosing"),
    "pricing": made_up_field("pricing"),
    "reminders": made_up_field("reminders"),
    "reminders with a confounder": made_up_field("reminders-confounded", propensity="propensity"),
}
NAMES = [*TASKS, *(f"random {number}" for number in RANDOM_TASKS)]


def task_named(name: str) -> Task:
    return TASKS.get(name) or random_task(int(name.removeprefix("random ")))
