"""True returns on logs of patients and homes, which docs/results.md describes.

    python experiments/tables/study.py WORK CARTPOLE_FILE [CASE ...]

The modules `sepsis` and `homes` must be on the path: each writes its log and knows its true rules. Each run
adds a row to results.csv. Those that are there are skipped, and an unfinished run in WORK is resumed.
"""

import argparse
import csv
import importlib
import sys
from itertools import product
from pathlib import Path

import torch

import pdmbrl
from pdmbrl.models.wandering import noised_prior_actions
from pdmbrl.runs.folder import RunFolder
from pdmbrl.world.released import ReleasedWorld

sys.path.append(str(Path(__file__).parents[1]))
from measured_runs import train
from table_keys import CLUSTER, HOMES, KNOWLEDGE, MEASUREMENTS, STAYS

TABLE = Path(__file__).with_name("results.csv")
COLUMNS = ["case", "seed", "return", "model_length", "model_return", "cpu_minutes", "gib"]
# The recipes were tuned on the logs of seeds 1 and 101.
FIRST_DATA_SEED, UNITS = 201, {"sepsis": 15_000, "homes": 1000}

CASES = {
    "sepsis-cluster-8": [*STAYS, *CLUSTER],
    "sepsis-measurements-8": [*STAYS, *MEASUREMENTS],
    "sepsis-cluster-1": [*STAYS, *CLUSTER],
    "sepsis-measurements-1": [*STAYS, *MEASUREMENTS],
    "homes-known-3": [*HOMES, *KNOWLEDGE],
    "homes-named-3": HOMES,
    "cartpole-3": ["env=CartPole-v1"],
}


def written_log(field: str, seed: int, work: Path) -> Path:
    if not (path := work / f"{field}-{seed}.csv").exists():
        importlib.import_module(field).write(partial := path.with_suffix(".part"), UNITS[field], seed)
        partial.rename(path)
    return path


def cloned_episodes(run: Path, count: int = 20_000) -> dict[str, float]:
    """The mean length and return of the model's episodes, with actions drawn from the prior."""
    world, generator = ReleasedWorld.read(RunFolder.open(run), None).world, torch.Generator().manual_seed(0)
    states, steps, total = world.reset(count, generator), 0, 0.0
    for _ in range(world.horizon):
        step = world.step(states, noised_prior_actions(world, states, 0.25, generator), generator)
        steps, total = steps + len(states), total + float(step.rewards.sum())
        if not len(states := step.next_observations[~step.terminated]):
            break
    return {"model_length": round(steps / count, 2), "model_return": round(total / count, 4)}


def figures(field: str, run: Path) -> dict[str, float]:
    if field == "cartpole":
        return {"return": pdmbrl.evaluate(pdmbrl.EvaluateConfig(run, 100)).mean_return}
    rules, predict = importlib.import_module(field), pdmbrl.load_policy(run).predict
    if field == "homes":
        return {"return": round(rules.mean_return(predict), 1)}
    return {"return": round(rules.survival(predict), 4), **cloned_episodes(run)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("cartpole", type=Path)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    if not TABLE.exists():
        TABLE.write_text(",".join(COLUMNS) + "\n")
    for seed, case in product(range(3), arguments.cases):
        if f"\n{case},{seed}," in TABLE.read_text():
            continue
        (field, *_, epsilon), run = case.split("-"), arguments.work / f"{case}-seed{seed}"
        log = written_log(field, FIRST_DATA_SEED + seed, arguments.work) if field in UNITS else None
        keys = [f"dataset={log or arguments.cartpole}", f"privacy.epsilon={epsilon}", f"seed={seed}"]
        cost = train(run, [*keys, *CASES[case]])
        with TABLE.open("a") as file:
            row = {"case": case, "seed": seed, **figures(field, run), **cost}
            csv.DictWriter(file, COLUMNS, lineterminator="\n").writerow(row)


if __name__ == "__main__":
    main()
