"""A small clinic's log with awkward names, a clock, blanks and mixed actions, and a tiny run on it."""

from pathlib import Path

import numpy as np
import yaml

from pdmbrl.cli.main import main
from tests.made_tables import write_rows
from tests.tiny_runs import TINY_SIZES

WARDS, DRUGS = ("North, upper", "007", "${seed}"), ("none", "warfarin 2%")
QUICK = ("start.rounds=60", "start.sampling_rate=1", "privacy.accountant=rdp")
CLINIC_KEYS = {
    "columns": {"obs": ["Body temp", "step", "ward"], "action": ["dose", "drug"], "reward": "score"}
    | {"episode": "stay", "step": "visit"},
    "categories": {"ward": list(WARDS)},
    "action_values": {"drug": list(DRUGS)},
    "periods": {"step": 24},
    "action_low": 0.5,
    "action_high": 9,
}


def clinic_rows(stays: int = 300, first: int = 0) -> list[list[object]]:

    rng, rows = (
        np.random.default_rng(first),
        [["stay", "visit", "Body temp", "step", "ward", "dose", "drug", "score"]],
    )
    for stay in range(first, first + stays):
        temp, hour, ward = rng.normal(38, 1), rng.integers(24), WARDS[rng.integers(3)]
        for visit in range(5):
            dose, drug = np.clip(2 * (temp - 36) + rng.normal(), 0.5, 9), DRUGS[int(rng.random() < 0.4)]
            rows.append([stay, visit, round(temp, 1), hour, ward, round(dose, 1), drug, -abs(temp - 37)])
            temp, hour = temp + 0.3 - 0.1 * dose + rng.normal(0, 0.2), (hour + 5) % 24
    return rows


def train_on_clinic(folder: Path, *keys: str) -> Path:
    settings = {"dataset": str(write_rows(folder / "clinic.csv", clinic_rows()))} | CLINIC_KEYS
    (folder / "clinic.yaml").write_text(yaml.safe_dump(settings), "utf-8")
    tiny = [*TINY_SIZES, "privacy.epsilon=50", "privacy.noise_seed=0", "prior.rounds=40", *QUICK, *keys]
    assert main(["train", f"config={folder / 'clinic.yaml'}", f"out={folder / 'run'}", *tiny]) == 0
    return folder / "run"
