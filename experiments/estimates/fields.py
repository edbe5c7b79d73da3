"""The study's tasks: how each makes a log, how it is read, and what a policy truly returns."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import homes
import machines
import sepsis

import pdmbrl
from pdmbrl.config.schema import reading_keys

sys.path.append(str(Path(__file__).parents[1]))
from table_keys import CLUSTER, HOMES, KNOWLEDGE, MEASUREMENTS, STAYS, config_of

MACHINES = [
    *("columns.obs=wear,load", "columns.action=mode", "columns.episode=machine", "columns.step=week"),
    *("columns.reward=output", "columns.terminated=broke", "action_values.mode=[gentle,hard,service]"),
]


@dataclass(frozen=True)
class Field:
    keys: list[str]
    write: Callable[[Path, int], None] | None
    true_return: Callable[[Path], float]
    logged_return: Callable[[], float]

    def config(self, *keys: str) -> pdmbrl.TrainConfig:
        """For data in memory, which has no columns left to map but those that say what is known of them."""
        config = config_of([*self.keys, *keys])
        known = {key: value for key, value in (config.columns or {}).items() if key == "external"}
        return replace(config, columns=known or None)

    def log(self, seed: int, work: Path) -> pdmbrl.Trajectories:
        if self.write is None:
            return pdmbrl.load_trajectories(f"demo-1000-seed{seed}")
        self.write(path := work / "log.csv", seed)
        return pdmbrl.load_trajectories(path, reading_keys(config_of(self.keys)))


def played(score: Callable[[Any], float]) -> Callable[[Path], float]:
    return lambda run: score(pdmbrl.load_policy(run).predict)


def in_pendulum(run: Path) -> float:
    return pdmbrl.evaluate(pdmbrl.EvaluateConfig(run, 400, env="Pendulum-v1")).mean_return


def stays(keys: list[str]) -> Field:
    return Field(
        [*STAYS, *keys],
        lambda path, seed: sepsis.write(path, 15_000, seed),
        played(sepsis.survival),
        lambda: float(sepsis.STARTS[: sepsis.STATES] @ sepsis.values(sepsis.CLINICIANS)[0]),
    )


def heated(keys: list[str]) -> Field:
    return Field(
        [*HOMES, *keys],
        lambda path, seed: homes.write(path, 1000, seed),
        played(homes.mean_return),
        lambda: homes.mean_return(homes.thermostat(20_000, 0), 20_000),
    )


FIELDS = {
    "sepsis by cluster": stays(CLUSTER),
    "sepsis by measurements": stays(MEASUREMENTS),
    "homes with a formula": heated(KNOWLEDGE),
    "homes by names alone": heated([]),
    "pendulum": Field(
        ["env=none"],
        None,
        in_pendulum,
        lambda: float(pdmbrl.load_trajectories("demo-30000-seed99").returns().mean()),
    ),
    "machines": Field(
        MACHINES,
        lambda path, seed: machines.write(path, 4000, seed),
        played(machines.mean_return),
        lambda: machines.mean_return(None, 200_000),
    ),
}
