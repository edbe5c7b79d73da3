"""Print the tables of docs/estimates.md from results.csv."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

HEADER = ["With a figure", "Holds the value", "Holds the gain", "No better, called `better`"]
TRIAL = ["task", "policy", "epsilon", "by_cohort"]


def share(hits: pd.Series) -> str:
    return f"{hits.sum()} of {len(hits)}" + (f" ({hits.mean():.0%})" if len(hits) >= 20 else "")


def read(path: str | Path) -> pd.DataFrame:
    """A `score` is a gain over that of the task's reference policy for everyone."""
    rows = pd.read_csv(path)
    gain, is_whole = rows.truth - rows.true_logged, (rows.measure == "reward") & (rows.cohort == "all")
    possible = (rows.true_reference - rows.true_logged)[is_whole].groupby(rows.task).first()
    return rows.assign(
        score=gain / rows.task.map(possible),
        has_figure=np.isfinite(rows.gain_low),
        holds_value=rows.truth.between(rows.low, rows.high),
        holds_gain=gain.between(rows.gain_low, rows.gain_high),
    )


def coverage(name: str, rows: pd.DataFrame) -> list[str]:
    finite, no_better = rows[rows.has_figure], rows[(rows.measure == "reward") & (rows.score <= 0)]
    held = (share(rows.has_figure), share(finite.holds_value), share(finite.holds_gain))
    return [name, *held, share(no_better.verdict == "better") if len(no_better) else ""]


def by_kind(rows: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    parts = [(f"ε = {epsilon}", part) for epsilon, part in rows.groupby("epsilon")]
    parts += [(f"{kind} rewards", part) for kind, part in rows.groupby("rewards")]
    lengths = pd.cut(rows.horizon, [0, 1, 10, 200], labels=["1 step", "4 or 10 steps", "30 to 200 steps"])
    parts += list(rows.groupby(lengths, observed=True))
    return parts + [(f"{kind} actions", part) for kind, part in rows.groupby("actions")]


def show(header: list[str], rows: list[list[str]]) -> None:
    print(*(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)), "", sep="\n")


def show_plain(rows: pd.DataFrame) -> None:
    random, named = rows[rows.horizon.notna()], rows[rows.horizon.isna()]
    parts = [("random tasks", random), *by_kind(random), *named.groupby("task")]
    cells = [
        [*coverage(name, part), share(part[part.score > 0.5].verdict == "better")] for name, part in parts
    ]
    show(["Estimates", *HEADER, "Good, called `better`"], cells)


def show_by_cohort(rows: pd.DataFrame) -> None:
    is_reward, is_whole = rows.measure == "reward", rows.cohort == "all"
    parts = [("all", rows), ("side effect, everyone", rows[~is_reward & is_whole])]
    parts += [
        (f"{measure.replace('_', ' ')}, cohorts", p) for measure, p in rows[~is_whole].groupby("measure")
    ]
    parts += [("the small cohort", rows[rows.cohort == "small"]), *by_kind(rows)]
    show(["Intervals", *HEADER], [coverage(*part) for part in parts])
    together = rows[rows.has_figure].groupby(TRIAL)[["holds_value", "holds_gain"]].all()
    print(f"All of an estimate's hold together: {', '.join(share(together[name]) for name in together)}\n")
    cohorts = rows[is_reward & ~is_whole]
    fates = pd.cut(cohorts.score, [-np.inf, -0.25, 0.25, np.inf], labels=["loses", "little change", "gains"])
    cells = [
        [
            str(fate),
            share(part.may_be_harmed.astype(bool)),
            share(part[part.has_figure].may_be_harmed.astype(bool)),
        ]
        for fate, part in cohorts.groupby(fates, observed=True)
    ]
    show(["A cohort that truly", "Flagged", "Of those with a figure"], cells)


def main() -> None:
    rows = read(sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("results.csv"))
    show_plain(rows[~rows.by_cohort])
    show_by_cohort(rows[rows.by_cohort])
    seconds = rows.groupby(TRIAL).cpu_seconds.first().groupby("by_cohort")
    print("Processor seconds an estimate:", seconds.agg(["median", "max"]), sep="\n")


if __name__ == "__main__":
    main()
