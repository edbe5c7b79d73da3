"""The command lines behind e8c2dc2/, and how its files are looked at. Paths are relative to a copy of it.

They are programs written against that release, so add to them and never edit them.
"""

import csv
from pathlib import Path
from typing import Any

import numpy as np

import pdmbrl
from tests.made_tables import CUSTOMER_KEYS, TANK_KEYS
from tests.promises import observing
from tests.promises.cases import BUDGET, LONGER_SAC, MODEL, POLICY, PPO, PRIOR, SAC, words

STORED = Path(__file__).with_name("e8c2dc2")

WORLD = (*BUDGET, *MODEL, *PRIOR, *words("model.sampling_rate=1 prior.sampling_rate=1"))
OPEN_WORLD = (*WORLD, *words("start.rounds=5"))
CLONE = ("method=bc", *BUDGET, *PRIOR, "prior.sampling_rate=1")
CUSTOMERS = ("dataset=data/customers.csv", *CUSTOMER_KEYS)
TANKS = ("dataset=data/tanks.csv", *TANK_KEYS, *words("columns.external=inflow periods.hour=24 history=2"))
FORMULA = "reward_formula=-pump - abs(next.level - 5)"
DOSES = words("""
    dataset=data/doses.csv columns.obs=ward,code,frail,fever columns.categorical=ward columns.action=dose,drip
    columns.episode=stay columns.user=patient categories.code=[250.1,7,38341] action_values.dose=[0.25,0.5,2]
    action_low=0 action_high=10
""")
# Its `patient_id` is not used, and each episode's last next observation is stored.
VISITS = words("dataset=data/visits.csv action_low=-1 action_high=1")
# Nothing marks its ends but the breaks between observations.
BREAKS = words("dataset=data/breaks.npz action_low=-1 action_high=1")

RUNS = {
    "customers": (*CUSTOMERS, *OPEN_WORLD, "estimate=true"),
    "customers_clone": (*CUSTOMERS, *CLONE),
    "tanks": (*TANKS, FORMULA, *OPEN_WORLD, *PPO),
    "tanks_again": ("from=runs/tanks", "reward_formula=-pump", "precision=float32", *PPO),
    "doses": (*DOSES, *OPEN_WORLD, *PPO),
    "visits": (*VISITS, *CLONE),
    "cartpole": ("dataset=data/cartpole.hdf5", *WORLD, *PPO),
    "hopper": ("dataset=data/hopper.npz", *WORLD, *PPO),
    "pendulum": ("dataset=data/pendulum.npz", *WORLD, *SAC, "public.dataset=demo-5", "public.updates=5"),
    "mobile": (
        "method=mobile",
        "dataset=data/pendulum.npz",
        *BUDGET[1:],
        *MODEL,
        *POLICY,
        "policy.updates=8",
    ),
}
NEEDS_MUJOCO = ("hopper",)
# The runs that take a table's rows, and the table.
TABLES = {name: f"data/{name.split('_')[0]}.csv" for name in list(RUNS)[:6]}

ESTIMATES = {
    "customers": words("run=[runs/customers,runs/customers_clone] dataset=data/later_customers.csv"),
    "tanks": words("run=runs/tanks dataset=data/later_tanks.csv"),
}
QUERIES = words("queries run=runs/pendulum pairs=20 segment_length=3 users=20 labels_per_user=4 out=queries")
REWARD = words("reward preferences=queries privacy.epsilon=3 rounds=20")

# Name: the command line, and the stage in whose middle Ctrl-C is pressed.
UNFINISHED = {
    "customers": (("train", *RUNS["customers"]), "dynamics"),
    "tanks": (("train", *RUNS["tanks"]), "dynamics"),
    "doses": (("train", *RUNS["doses"]), "dynamics"),
    "visits": (("train", *VISITS, *OPEN_WORLD, *PPO), "dynamics"),
    "breaks": (("train", *BREAKS, *OPEN_WORLD, *PPO), "dynamics"),
    "hopper": (("train", *RUNS["hopper"]), "dynamics"),
    "in_policy": (("train", "dataset=data/pendulum.npz", *WORLD, *LONGER_SAC), "policy"),
    "reward": (REWARD, "reward"),
}
# Name: the command line, and the checkpoint after which it crashes.
UNFINISHED_ESTIMATES = {
    "planned_estimate": (("estimate", *ESTIMATES["tanks"]), "plan"),
    "answered_estimate": (("estimate", *ESTIMATES["customers"]), "judgements"),
}

# Name: the keys by which `ledger` finds a dataset.
LEDGERS = {
    "customers": CUSTOMERS,
    "later_customers": ("dataset=data/later_customers.csv", *CUSTOMER_KEYS),
    "tanks": TANKS[:5],
    "doses": DOSES[:-2],
    "pendulum": ("dataset=data/pendulum.npz",),
    "cartpole": ("dataset=data/cartpole.hdf5",),
    "labels": ("dataset=queries",),
}
CAPS = {"doses": 14}


def rows_of(table: str, names: list[str]) -> dict[str, Any]:
    """The first rows, with numbers as numbers."""

    def value(cell: str) -> Any:
        try:
            return float({"yes": 1, "no": 0, "": "nan"}.get(cell, cell))
        except ValueError:
            return cell

    with Path(table).open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))[:40:4]
    return {name: [value(row[name]) for row in rows] for name in names}


def actions(name: str, run: str | Path) -> list[Any]:
    """Of the stored run `name`, or of its copy `run`, one row after another."""
    policy = pdmbrl.load_policy(run)
    if name not in TABLES:
        return np.ravel(policy.predict(observing.probes(policy.observation_dim))[0]).tolist()
    rows = rows_of(TABLES[name], [column.name for column in policy.schema.observations])
    return np.ravel(policy.predict(rows)[0]).tolist()


def first_state(run: str | Path) -> list[float]:
    return np.ravel(pdmbrl.WorldModelEnv(run).reset(seed=0)[0]).astype(float).tolist()
