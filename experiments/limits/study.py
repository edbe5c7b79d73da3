"""Whether limits hold in truth, on random tasks in which the reward and a cost go together.

    python experiments/limits/study.py FOLDER [FIRST_TASK [TASKS]]

Each task is trained once. Its improved clone is then released with no limit that binds, with the logged cost
as the limit, and with one halfway between the two.
"""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import pdmbrl

_COLUMNS = ("x0", "x1", "x2")
_TRUE_EPISODES, _SLACK = 20_000, 1e9
_POLICY = pdmbrl.PolicyConfig(choice="improved")


class Task:
    """Three numbers drift, and one action moves them. The cost is dense, rare, or comes through the state."""

    def __init__(self, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self.steps, self.kind = (1, 4, 10, 25)[seed % 4], ("dense", "rare", "delayed")[seed % 3]
        self.is_discrete, self.is_skewed = bool(seed // 4 % 2), seed % 5 < 2
        self.habit, self.gains, own, pushes = 0.6 * rng.normal(size=(4, 3))
        self.harms, self.pushes = 0.6 * (self.gains + own), pushes * [1, 0, 1] + [0, 0.8, 0]
        self.memory = rng.uniform(0.3, 0.9)

    def log(self, policy: pdmbrl.Policy | None, count: int, seed: int) -> pd.DataFrame:
        """Of the logged behaviour, if there is no `policy`."""
        rng, rows = np.random.default_rng(seed), []

        def draw() -> np.ndarray:
            shape = count, 3
            return rng.exponential(size=shape) - 1 if self.is_skewed else rng.uniform(-1.7, 1.7, shape)

        states = draw()
        for step in range(self.steps):
            seen = dict(zip(_COLUMNS, states.T, strict=True))
            if policy:
                actions = np.asarray(policy.predict(seen)[0], float).ravel()
            elif self.is_discrete:
                actions = 1.0 * (rng.random(count) < 1 / (1 + np.exp(0.8 - states @ self.habit)))
            else:
                actions = (0.2 * np.tanh(states @ self.habit) + 0.2 * rng.normal(size=count)).clip(-1, 1)
            push = actions if self.is_discrete else 2.5 * actions
            reward = push * (0.6 + states @ self.gains) - 0.2 * push**2 * (not self.is_discrete)
            reward += 0.7 * rng.normal(size=count)
            strain = push * (0.6 + 0.5 * states @ self.harms) + 0.3 * states[:, 0]
            costs = {
                "dense": 2 + strain + 0.15 * push**2 + 0.5 * rng.normal(size=count),
                "rare": 1.0 * (rng.random(count) < 0.06 / self.steps * np.exp(0.8 * strain.clip(-3, 3))),
                "delayed": np.maximum(states[:, 1] + 1, 0) + 0.3 * strain,
            }
            own = {"a": actions, "reward": reward, "cost": costs[self.kind]}
            rows.append(pd.DataFrame(seen | own | {"episode": np.arange(count), "step": step}))
            fresh = np.sqrt(1 - self.memory**2) * draw()
            states = self.memory * states + fresh + 0.3 * np.outer(push, self.pushes)
        return pd.concat(rows).sort_values(["episode", "step"])

    def true_cost(self, run: Path | None) -> float:
        log = self.log(pdmbrl.load_policy(run) if run else None, _TRUE_EPISODES, 2)
        return float(log.cost.sum() / _TRUE_EPISODES)


def trials(seed: int, folder: Path) -> Iterator[dict[str, Any]]:
    task, model = Task(seed), folder / str(seed)
    actions: dict[str, Any] = {"action_low": -1, "action_high": 1}
    config = pdmbrl.TrainConfig(
        out=str(model),
        columns={"obs": list(_COLUMNS), "action": "a"},
        population=f"task {seed}",
        limits={"cost": _SLACK},
        privacy=pdmbrl.TrainPrivacyConfig(epsilon=3 if seed % 7 < 2 else 8),
        model=pdmbrl.ModelConfig(batch_size=16, rounds=150),
        prior=pdmbrl.PriorConfig(batch_size=16),
        policy=_POLICY,
        **({"action_values": {"a": ["0", "1"]}} if task.is_discrete else actions),
    )
    pdmbrl.train(config, data=task.log(None, 3000 if task.steps > 4 else 6000, 1))
    logged = task.true_cost(None)
    halfway = (logged + max(task.true_cost(model), logged)) / 2
    limits: list[Any] = [_SLACK, "logged", halfway]
    for limit, most in zip(limits, (_SLACK, logged, halfway), strict=True):
        again = pdmbrl.TrainConfig(
            from_run=str(model), out=f"{model}-{limit}", limits={"cost": limit}, policy=_POLICY
        )
        run = pdmbrl.train(again).out
        found, cost = (
            json.loads((run / "release" / "config.json").read_text())["limits"]["cost"],
            task.true_cost(run),
        )
        yield {
            "is_rare": task.kind == "rare",
            "binds": limit != _SLACK,
            "verdict": found["verdict"],
            "is_met": found["is_met"],
            "runs": 1,
            "within_the_limit": cost <= most,
            "within_the_interval": found["low"] <= cost <= found["high"],
        }


def main(folder: str, first: str = "28", tasks: str = "16") -> None:
    os.environ["PDMBRL_HOME"] = str(Path(folder) / "home")
    seeds = range(int(first), int(first) + int(tasks))
    table = pd.DataFrame(row for seed in seeds for row in trials(seed, Path(folder)))
    print(table.groupby(["binds", "is_rare", "verdict", "is_met"]).sum().to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
