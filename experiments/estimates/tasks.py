"""The study's tasks: how each makes a log, how it is read, and what a policy truly returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import pdmbrl
from experiments.benchmark import catalogue
from experiments.benchmark.random_problem import RandomProblem
from experiments.benchmark.task import Keys
from experiments.estimates import machines
from experiments.estimates.scripted import Script, script_of
from pdmbrl.config.schema_keys import reading_keys

NAMES = ["clinic", "homes", "homes-by-names", "pendulum", "machines", "pricing", "trial"]
NAMES += catalogue.expanded(["random-200..259"])


@dataclass(frozen=True)
class Task:
    """`write` makes a log in a folder from a seed, and gives the keys that describe it."""

    write: Callable[[Path, int], pdmbrl.TrainConfig]
    true_return: Callable[[Path], float]
    logged_return: Callable[[], float]
    script: Callable[[], Script] | None = None
    """Where there is one, its policies are judged in place of learned and spoiled ones."""
    best_return: Callable[[], float] | None = None
    learns: bool = True
    kinds: dict[str, str] = field(default_factory=dict)


def read(config: pdmbrl.TrainConfig) -> pdmbrl.Trajectories:
    return pdmbrl.load_trajectories(config.dataset, reading_keys(config))


def _machines_log(work: Path, seed: int) -> pdmbrl.TrainConfig:
    machines.write(work / "log.csv", 4000, seed)
    columns: Keys = {"obs": ["wear", "load"], "action": "mode", "episode": "machine", "step": "week"}
    return pdmbrl.TrainConfig(
        dataset=str(work / "log.csv"),
        columns=columns | {"reward": "output", "terminated": "broke"},
        action_values={"mode": machines.MODES.tolist()},
    )


def task_named(name: str) -> Task:
    if name == "machines":
        return Task(
            _machines_log,
            lambda run: machines.mean_return(pdmbrl.load_policy(run).predict),
            lambda: machines.mean_return(None, 200_000),
        )
    if name == "pendulum":
        return Task(
            lambda _, seed: pdmbrl.TrainConfig(dataset=f"demo-1000-seed{seed}", env="none"),
            lambda run: pdmbrl.evaluate(pdmbrl.EvaluateConfig(run, 400, env="Pendulum-v1")).mean_return,
            lambda: float(pdmbrl.load_trajectories("demo-30000-seed99").returns().mean()),
        )
    task = catalogue.task_named(name)
    # An interval is set against the returns themselves, which are far less steady than their differences.
    task.least_scored_units = 10 * task.units
    is_random = isinstance(task, RandomProblem)
    return Task(
        lambda work, seed: pdmbrl.TrainConfig(**task.write(work, seed)),
        lambda run: task.true_return(pdmbrl.load_policy(run)),
        lambda: task.mean_return(task.logged(0)),
        (lambda: script_of(task)) if is_random or name in ("pricing", "trial") else None,
        (lambda: task.mean_return(task.reference)) if is_random else None,
        learns=not is_random,
        kinds=dict(trait.split("=") for trait in task.description.split()),
    )
