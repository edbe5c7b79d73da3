"""A made-up log of machines that wear, in which an action's worth shows only many steps later.

Each week a machine runs gently, runs hard or is serviced. A worn one makes less, and may break for good.
"""

import csv
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

Columns = dict[str, np.ndarray]
Predict = Callable[[Columns, Any], tuple[np.ndarray, Any]]

WEEKS, MODES = 24, np.array(["gentle", "hard", "service"])


def simulate(predict: Predict | None, count: int, seed: int) -> Iterator[tuple[np.ndarray, Columns]]:
    """For each week: which machines still work, and their rows. Without `predict`, the foremen decide."""
    rng = np.random.default_rng(seed)
    wear, load = rng.uniform(0, 0.5, count), rng.uniform(0.5, 1.5, count)
    works, state = np.ones(count, bool), None
    for _ in range(WEEKS):
        seen = {"wear": wear.round(3), "load": load.round(2)}
        is_serviced = rng.random(count) < 0.1 + 0.2 * wear.clip(0, 1)
        mode = np.where(is_serviced, "service", MODES[(rng.random(count) < 0.45).astype(int)])
        if predict:
            chosen, state = predict(seen, state)
            mode = chosen[:, 0]
        pace = np.select([mode == "gentle", mode == "hard"], [1.0, 1.5], 0.0)
        output = pace * load * (1 - 0.5 * wear.clip(0, 1.5)) + rng.normal(0, 0.2, count)
        breaks = rng.random(count) < 0.06 * pace * wear**2
        yield works, seen | {"mode": mode, "output": output.round(3), "broke": breaks.astype(int)}
        wear = np.where(pace > 0, wear + rng.gamma(4, 0.015, count) * pace**2, 0.1 * wear)
        load, works = 1 + 0.7 * (load - 1) + rng.normal(0, 0.2, count), works & ~breaks


def mean_return(predict: Predict | None, count: int = 40_000) -> float:
    return float(sum(rows["output"][works].sum() for works, rows in simulate(predict, count, 4242)) / count)


def write(out: Path, count: int, seed: int) -> None:
    weeks = list(simulate(None, count, seed))
    with out.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["machine", "week", *weeks[0][1]])
        for machine in range(count):
            for week, (works, rows) in enumerate(weeks):
                if works[machine]:
                    writer.writerow([machine, week, *(column[machine] for column in rows.values())])
