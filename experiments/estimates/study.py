"""How often `estimate` is right, which docs/estimates.md describes.

    python -m experiments.estimates.study WORK [TASK ...]

Each estimate adds a row for each of its intervals to WORK/results.csv. Those that are there are skipped, so
a study resumes, and several processes can share its tasks. `tables.py WORK/results.csv` prints the tables.
"""

import argparse
import csv
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import pdmbrl
from experiments.benchmark import catalogue
from experiments.estimates.policies import truths
from experiments.estimates.tasks import EVERYONE, NAMES, REWARD, SIDE_EFFECT, task_named
from pdmbrl.config.schema_keys import reading_keys

KINDS = ["rewards", "horizon", "actions"]
FIGURES = ["estimate", "low", "high", "logged_low", "logged_high", "gain_low", "gain_high"]
COLUMNS = [
    *("task", *KINDS, "policy", "epsilon", "by_cohort", "basis", "cpu_seconds", "measure", "cohort"),
    *("truth", "true_logged", "true_reference", *FIGURES, "verdict", "may_be_harmed"),
]
# The policy, epsilon, and whether the side effect and the cohorts are judged too.
TRIALS = [
    *(("good", epsilon, False) for epsilon in (1, 3, 8)),
    *((policy, 3, False) for policy in ("clone", "harmful", "learned")),
    *(("unfair", epsilon, True) for epsilon in (3, 8)),
    ("good", 3, True),
]


def intervals(found: pdmbrl.Judgement) -> Iterator[tuple[str, str, pdmbrl.Figures]]:
    for cohort, own in {EVERYONE: found, **found.groups}.items():
        for measure, figures in {REWARD: own, **own.outcomes}.items():
            yield measure, cohort, figures


def judge(name: str, work: Path, results: Path, seed: int) -> None:
    task = task_named(name)
    known, kinds = truths(task, work), dict(trait.split("=") for trait in task.description.split())
    rows = (row for row in csv.DictReader(results.read_text().splitlines()) if row["task"] == name)
    done = {(row["policy"], int(row["epsilon"]), row["by_cohort"] == "True") for row in rows}
    has_cohorts = SIDE_EFFECT in known["logged"]
    if not (
        left := [each for each in TRIALS if each not in done and each[0] in known and each[2] <= has_cohorts]
    ):
        return
    keys = pdmbrl.TrainConfig(**task.write(work, seed))
    data = pdmbrl.load_trajectories(keys.dataset, reading_keys(keys), measures=[SIDE_EFFECT] * has_cohorts)
    for policy, epsilon, by_cohort in left:
        shutil.rmtree(out := work / "estimate", ignore_errors=True)
        config = pdmbrl.EstimateConfig(
            work / policy,
            privacy=pdmbrl.TrainPrivacyConfig(epsilon=epsilon),
            out=out,
            reward_formula=keys.reward_formula,
            population=f"{name} {seed}",
            **({"outcomes": SIDE_EFFECT, "by": "cohort"} if by_cohort else {}),
        )
        began = time.process_time()
        found = pdmbrl.estimate(config, data=data).runs[0]
        trial = [name, *(kinds.get(kind) for kind in KINDS), policy, epsilon, by_cohort, found.basis]
        trial.append(round(time.process_time() - began, 1))
        lines = [
            [
                *(*trial, measure, cohort),
                *(f"{known[who][measure][cohort]:.6g}" for who in (policy, "logged", "reference")),
                *(getattr(figures, field, None) for field in (*FIGURES, "verdict", "may_be_harmed")),
            ]
            for measure, cohort, figures in intervals(found)
            if cohort in known[policy][measure]  # Those too small to be named are merged.
        ]
        with results.open("a") as file:
            csv.writer(file, lineterminator="\n").writerows(lines)
    (work / "log.csv").unlink(missing_ok=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("tasks", nargs="*", default=NAMES, help="such as random-200..219 or pricing")
    parser.add_argument("--seed", type=int, default=701, help="of the logs")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    os.environ["PDMBRL_HOME"] = str(arguments.work.resolve() / "home")  # Its ledgers stay out of yours.
    if not (results := arguments.work / "results.csv").exists():
        results.write_text(",".join(COLUMNS) + "\n")
    for name in catalogue.expanded(arguments.tasks):
        judge(name, arguments.work / name, results, arguments.seed)


if __name__ == "__main__":
    main()
