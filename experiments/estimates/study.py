"""How often `estimate` is right, which docs/estimates.md describes.

    python experiments/estimates/study.py WORK [TASK ...]

The modules `sepsis` and `homes` must be on the path. Each pair of a policy and a fresh log adds a row to
results.csv, and those that are there are skipped. Then the table is printed.
"""

import argparse
import csv
import shutil
import statistics
import time
from pathlib import Path

from fields import FIELDS
from policies import true_returns

import pdmbrl

TABLE = Path(__file__).with_name("results.csv")
FIGURES = ["estimate", "low", "high", "logged", "gain_low", "gain_high", "verdict", "beyond_logs"]
COLUMNS = ["task", "policy", "epsilon", "log", "true_return", "true_logged", *FIGURES, "cpu_seconds"]
# The seed of each fresh log, and the epsilons at which it is used. The allowances were tuned on seeds below
# 600.
LOGS = {601: (3, 1, 8), 602: (3, 1), 603: (3,), 604: (3,)}


def recorded() -> list[dict[str, str]]:
    return list(csv.DictReader(TABLE.read_text().splitlines()))


def judge(task: str, work: Path) -> None:
    field = FIELDS[task]
    returns, formula = true_returns(field, work), field.config().reward_formula
    logged = returns.pop("logged")
    done = {
        (row["policy"], int(row["epsilon"]), int(row["log"])) for row in recorded() if row["task"] == task
    }
    for number, (seed, epsilons) in enumerate(LOGS.items()):
        # A clone may need a model fitted to judge it, which is slow, so it meets only the first log.
        policies = [name for name in returns if name != "clone" or not number]
        left = [
            (name, epsilon) for name in policies for epsilon in epsilons if (name, epsilon, seed) not in done
        ]
        data = field.log(seed, work) if left else None
        for name, epsilon in left:
            shutil.rmtree(out := work / "estimate", ignore_errors=True)
            privacy, began = pdmbrl.TrainPrivacyConfig(epsilon=epsilon), time.process_time()
            config = pdmbrl.EstimateConfig(work / name, privacy=privacy, out=out, reward_formula=formula)
            found = pdmbrl.estimate(config, data=data).runs[0]
            truth = round(returns[name], 4), round(logged, 4)
            figures = [getattr(found, figure) for figure in FIGURES]
            with TABLE.open("a") as file:
                row = [task, name, epsilon, seed, *truth, *figures, round(time.process_time() - began)]
                csv.writer(file, lineterminator="\n").writerow(row)


def share(hits: list[bool]) -> str:
    return f"{sum(hits)} of {len(hits)}"


def table() -> str:
    lines = [
        "| Task | Holds the return | Holds the gain | No better, called `better` | Good, called `better` "
        "| Random, called `worse` | Width for the good policy's gain |",
        "|---" * 7 + "|",
    ]
    for task in dict.fromkeys(row["task"] for row in recorded()):
        rows = [
            {
                key: value if key in ("task", "policy", "verdict") else float(value)
                for key, value in row.items()
            }
            for row in recorded()
            if row["task"] == task
        ]
        good, random = (
            [r for r in rows if (r["policy"], r["epsilon"]) == (name, 3)] for name in ("good", "random")
        )
        cells = [
            share([r["low"] <= r["true_return"] <= r["high"] for r in rows]),
            share([r["gain_low"] <= r["true_return"] - r["true_logged"] <= r["gain_high"] for r in rows]),
            share([r["verdict"] == "better" for r in rows if r["true_return"] <= r["true_logged"]]),
            share([r["verdict"] == "better" for r in good]),
            share([r["verdict"] == "worse" for r in random]),
            f"{statistics.fmean(r['gain_high'] - r['gain_low'] for r in good):.2g}",
        ]
        lines.append(f"| {' | '.join([task, *cells])} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("tasks", nargs="*", default=list(FIELDS))
    arguments = parser.parse_args()
    if not TABLE.exists():
        TABLE.write_text(",".join(COLUMNS) + "\n")
    for task in arguments.tasks:
        judge(task, arguments.work / task)
    print(table())


if __name__ == "__main__":
    main()
