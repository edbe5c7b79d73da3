"""Print the tables of docs/estimates.md from results.csv."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

HEADER = ["Trials", "With a figure", "Holds the return", "Holds the gain", "No better, called `better`"]


def share(hits: pd.Series) -> str:
    return f"{hits.sum()} of {len(hits)}" + (f" ({hits.mean():.0%})" if len(hits) >= 20 else "")


def coverage(name: str, rows: pd.DataFrame) -> list[str]:
    finite, gain = rows[np.isfinite(rows.gain_low)], rows.true_return - rows.true_logged
    return [
        name,
        share(np.isfinite(rows.gain_low)),
        share(finite.true_return.between(finite.low, finite.high)),
        share(gain[finite.index].between(finite.gain_low, finite.gain_high)),
        share(rows[gain <= 0].verdict == "better"),
    ]


def power(name: str, rows: pd.DataFrame) -> list[str]:
    groups = [rows[(rows.policy == "good") & (rows.epsilon == epsilon)] for epsilon in (1, 3, 8)]
    groups += [rows[(rows.policy == "best") & (rows.epsilon == 3)], rows[rows.epsilon == 3]]
    return [name, *(share(group[group.score > 0.5].verdict == "better") for group in groups)]


def show(header: list[str], rows: list[list[str]]) -> None:
    print(*(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)), "", sep="\n")


def main() -> None:
    rows = pd.read_csv(sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("results.csv"))
    random, others = rows[rows.score.notna()], rows[rows.score.isna()]
    kinds = [(f"{kind} rewards", part) for kind, part in random.groupby("rewards")]
    kinds += [(f"{steps:.0f} step{'s' * (steps > 1)}", part) for steps, part in random.groupby("horizon")]
    kinds += [(f"{kind} actions", part) for kind, part in random.groupby("actions")]
    groups = [("all", rows), *((f"ε = {epsilon}", part) for epsilon, part in rows.groupby("epsilon"))]
    groups += [("random tasks", random), *kinds, *others.groupby("task")]
    show(HEADER, [coverage(*group) for group in groups])
    header = ["Random tasks", "Good, ε = 1", "Good, ε = 3", "Good, ε = 8", "Best, ε = 3", "Any, ε = 3"]
    show(header, [power(*group) for group in (("all", random), *kinds)])
    seconds = rows.cpu_seconds
    print(f"Processor seconds an estimate: median {seconds.median():.1f}, most {seconds.max():.0f}")


if __name__ == "__main__":
    main()
