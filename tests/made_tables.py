"""Tables as a firm or a utility would keep them, from rules that the tests know."""

import csv
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

PLANS, OFFERS = ("Basic", "Gold", "Trial"), ("none", "email", "call", "gift")
# The logs hardly ever hold a gift, which would keep everyone.
LOGGED_CHANCES = (0.5, 0.25, 0.247, 0.003)
BEST_OFFERS = {"Basic": "email", "Gold": "call", "Trial": "none"}
END_CHANCE = 0.25
CUSTOMER_KEYS = (
    *("columns.obs=plan,usage,paperless", "columns.categorical=plan", "columns.action=offer"),
    *("columns.episode=customer", "columns.step=month", "columns.outcome=renewed"),
    "action_values.offer=[none,email,call,gift]",
)
TANK_KEYS = (
    *("columns.obs=level,hour,inflow", "columns.action=pump", "columns.episode=tank", "columns.step=time"),
    *("action_low=0", "action_high=1"),
)


def write_rows(path: Path, rows: list[list[object]]) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


def customer_rows(count: int, seed: int = 0, effect: float = 0.4) -> list[list[object]]:
    """A contract ends by chance. It is renewed more often, by `effect`, if the last offer suited the plan."""
    rng, rows = (
        np.random.default_rng(seed),
        [["customer", "month", "plan", "usage", "paperless", "offer", "renewed"]],
    )
    for customer in range(count):
        plan, usage, paperless = PLANS[rng.integers(3)], rng.normal(50, 10), ("yes", "no")[rng.integers(2)]
        for month in range(length := rng.geometric(END_CHANCE)):
            offer = OFFERS[rng.choice(4, p=LOGGED_CHANCES)]
            chance = 1.0 if offer == "gift" and effect else 0.3 + effect * (offer == BEST_OFFERS[plan])
            renewed = int(rng.random() < chance) if month == length - 1 else ""
            seen = "" if rng.random() < 0.1 else round(usage, 1)
            rows.append([f"c{customer}", month, plan, seen, paperless, offer, renewed])
            usage = 50 + 0.8 * (usage - 50) + rng.normal(0, 6)
    return rows


def tank_rows(count: int, hours: int = 48, seed: int = 0) -> list[list[object]]:
    """A pump drains a tank. It follows the inflow, which no pump can change, so the two go together."""
    rng, rows = np.random.default_rng(seed), [["tank", "time", "level", "hour", "inflow", "pump", "reward"]]
    for tank in range(count):
        level, inflow, start = rng.normal(5, 1), rng.normal(0.5, 0.2), datetime(2025, 3, 1, rng.integers(24))
        for step in range(hours):
            time, next_inflow = (
                start + timedelta(hours=step),
                0.5 + 0.7 * (inflow - 0.5) + rng.normal(0, 0.14),
            )
            pump = np.clip(next_inflow + 0.3 * (level - 5) + rng.normal(0, 0.1), 0, 1)
            rows.append(
                [
                    f"t{tank}",
                    time,
                    round(level, 3),
                    time.hour,
                    round(inflow, 3),
                    round(pump, 3),
                    round(-pump, 3),
                ]
            )
            level, inflow = level + inflow - pump, next_inflow
    return rows
