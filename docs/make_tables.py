"""Write patients.csv, homes.csv and customers.csv: made-up logs for the worked examples.

Each field is a function that plays `count` episodes under a policy, so `mean_return` can score any other.
"""

import csv
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np

Columns = dict[str, np.ndarray]
Predict = Callable[[Columns, Any], tuple[np.ndarray, Any]]
Steps = Iterator[tuple[np.ndarray, Columns, np.ndarray]]
"""For each step: which episodes are still open, the cells of their rows, and their rewards."""

OFFERS, PLANS = np.array(["none", "email", "call"]), np.array(["Trial", "Basic", "Gold"])


def patients(count: int, rng: np.random.Generator, predict: Predict | None = None) -> Steps:
    """A higher dose helps those with a high fever, and harms the others. Doctors hardly go by the fever."""
    fever, frail, is_open = rng.normal(38.5, 0.8, count), rng.random(count) < 0.3, np.ones(count, bool)
    state = None
    while is_open.any():
        measured = np.where(rng.random(count) < 0.05, np.nan, fever.round(1))
        seen = {"fever": measured, "frail": frail.astype(int)}
        dose = rng.choice(3, count, p=[0.25, 0.5, 0.25])
        if predict:
            chosen, state = predict(seen, state)
            dose = chosen[:, 0]
        harm = 0.12 * np.abs(dose - 2 * (fever > 38.5)) + 0.1 * frail
        ends, recovered = rng.random(count) < 0.3, rng.random(count) < 0.9 - harm
        yield is_open, seen | {"dose": dose, "recovered": np.where(ends, recovered, np.nan)}, ends * recovered
        fever, is_open = 38.5 + 0.8 * (fever - 38.5) + rng.normal(0, 0.5, count), is_open & ~ends


def homes(count: int, rng: np.random.Generator, predict: Predict | None = None) -> Steps:
    """Four days of heating. Power costs three times as much from 17:00 to 21:00."""
    indoor, outdoor, hour = rng.normal(19, 1, count), rng.normal(5, 3, count), rng.integers(24, size=count)
    setting, state = rng.uniform(18, 23, count), None
    for _ in range(96):
        seen = {"indoor": indoor.round(2), "outdoor": outdoor.round(1), "hour": hour}
        power = (0.25 + 0.3 * (setting - indoor) + rng.normal(0, 0.2, count)).clip(0, 1).round(2)
        if predict:
            chosen, state = predict(seen, state)
            power = chosen[:, 0]
        cost = np.where((hour >= 17) & (hour < 21), 3, 1) * power + np.maximum(19 - indoor, 0)
        yield np.ones(count, bool), seen | {"power": power}, -cost
        indoor = indoor + 0.03 * (outdoor - indoor) + 2 * power + rng.normal(0, 0.05, count)
        outdoor, hour = 5 + 0.98 * (outdoor - 5) + rng.normal(0, 0.6, count), (hour + 1) % 24


def customers(count: int, rng: np.random.Generator, predict: Predict | None = None) -> Steps:
    """Each plan has one offer that makes its customers spend more that month."""
    plan, is_open, state = rng.integers(3, size=count), np.ones(count, bool), None
    for _ in range(12):
        seen, offer = {"plan": PLANS[plan]}, OFFERS[rng.choice(3, count, p=[0.6, 0.25, 0.15])]
        if predict:
            chosen, state = predict(seen, state)
            offer = chosen[:, 0]
        spend = rng.gamma(4, (10 + 5 * plan + 4 * (offer == OFFERS[plan])) / 4).round(2)
        left = rng.random(count) < 0.1
        yield is_open, seen | {"offer": offer, "spend": spend, "left": left.astype(int)}, spend
        plan, is_open = np.where(rng.random(count) < 0.1, rng.integers(3, size=count), plan), is_open & ~left


def mean_return(field: Callable[..., Steps], predict: Predict | None = None, count: int = 20_000) -> float:
    steps = field(count, np.random.default_rng(1), predict)
    return float(sum(rewards[is_open].sum() for is_open, _, rewards in steps) / count)


def write(field: Callable[..., Steps], count: int, interval: timedelta, lost: float = 0.0) -> None:
    rng, episodes = np.random.default_rng(0), defaultdict(list)
    for step, (is_open, columns, _) in enumerate(field(count, rng)):
        for episode in np.flatnonzero(is_open & (rng.random(count) >= lost)):
            cells = (
                "" if cell != cell else cell for cell in (values[episode] for values in columns.values())
            )
            episodes[episode].append([f"id{episode}", datetime(2025, 1, 1) + step * interval, *cells])
    with Path(f"{field.__name__}.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(
            [["id", "time", *columns], *(r for rows in episodes.values() for r in rows)]
        )


if __name__ == "__main__":
    given = int(sys.argv[1]) if len(sys.argv) > 1 else None
    write(patients, given or 10_000, timedelta(hours=6))
    write(homes, given or 1000, timedelta(hours=1), lost=0.01)
    write(customers, given or 5000, timedelta(days=30))
