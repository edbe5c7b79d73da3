"""How often `estimate` is right, which docs/estimates.md describes.

    python -m experiments.estimates.study WORK [TASK ...]

Each estimate adds a row to WORK/results.csv, and those that are there are skipped, so several processes can
share the tasks. `tables.py WORK/results.csv` prints the tables.
"""

import argparse
import csv
import shutil
import time
from pathlib import Path

import pdmbrl
from experiments.estimates.policies import true_returns
from experiments.estimates.tasks import NAMES, read, task_named

FIGURES = [
    *("basis", "verdict", "estimate", "low", "high", "logged_low", "logged_high"),
    *("gain_low", "gain_high", "beyond_logs"),
]
KINDS = ["rewards", "horizon", "actions"]
COLUMNS = [
    "task",
    *KINDS,
    "policy",
    "epsilon",
    "true_return",
    "true_logged",
    "score",
    *FIGURES,
    "cpu_seconds",
]
# Every policy is judged at epsilon = 3, and these at 1 and 8 too.
AT_EVERY_EPSILON = ("good", "clone", "harmful", "slightly worse", "learned")


def judge(name: str, work: Path, results: Path, seed: int) -> None:
    task = task_named(name)
    returns = true_returns(task, work)
    logged, optimum = returns.pop("logged"), returns.pop("optimum", None)
    rows = csv.DictReader(results.read_text().splitlines())
    done = {(row["policy"], int(row["epsilon"])) for row in rows if row["task"] == name}
    trials = [(policy, e) for policy in returns for e in (3, 1, 8) if e == 3 or policy in AT_EVERY_EPSILON]
    if not (left := [trial for trial in trials if trial not in done]):
        return
    keys = task.write(work, seed)
    data = read(keys)
    for policy, epsilon in left:
        shutil.rmtree(out := work / "estimate", ignore_errors=True)
        privacy, began = pdmbrl.TrainPrivacyConfig(epsilon=epsilon), time.process_time()
        config = pdmbrl.EstimateConfig(
            work / policy,
            privacy=privacy,
            out=out,
            reward_formula=keys.reward_formula,
            population=f"{name} {seed}",
        )
        found = pdmbrl.estimate(config, data=data).runs[0]
        score = "" if optimum is None else round((returns[policy] - logged) / (optimum - logged), 2)
        truth = [float(f"{value:.6g}") for value in (returns[policy], logged)]
        row = [name, *(task.kinds.get(kind, "") for kind in KINDS), policy, epsilon, *truth, score]
        row += [*(getattr(found, figure) for figure in FIGURES), round(time.process_time() - began, 1)]
        with results.open("a") as file:
            csv.writer(file, lineterminator="\n").writerow(row)
    (work / "log.csv").unlink(missing_ok=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("tasks", nargs="*", default=NAMES)
    parser.add_argument("--seed", type=int, default=701, help="of the logs")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    if not (results := arguments.work / "results.csv").exists():
        results.write_text(",".join(COLUMNS) + "\n")
    for name in arguments.tasks:
        judge(name, arguments.work / name, results, arguments.seed)


if __name__ == "__main__":
    main()
