"""What the reward studies share: a table that resumes, one fit, and summaries."""

import csv
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pdmbrl.common.console import console
from pdmbrl.config.reward import RewardConfig, RewardPrivacy
from pdmbrl.data.preferences.pairs import Preferences
from pdmbrl.models.reward import RewardModel
from pdmbrl.rewards.fit import fit_reward

HERE = Path(__file__).parent
FIGURES = HERE.parents[1] / "docs" / "figures"

console.quiet = True
torch.set_num_threads(1)


class Results:
    """A CSV file with one row for each setting of `keys`. Rows that it holds are not measured again."""

    def __init__(self, name: str, keys: Sequence[str]) -> None:
        self.path, self.keys = HERE / f"{name}.csv", keys
        self.rows = list(csv.DictReader(self.path.read_text().splitlines())) if self.path.exists() else []

    def add(self, setting: Sequence[Any], measure: Callable[..., dict[str, float]], *arguments: Any) -> None:
        row = dict(zip(self.keys, map(str, setting), strict=True))
        if any(row.items() <= other.items() for other in self.rows):
            return
        self.rows.append(row | {name: f"{value:.4g}" for name, value in measure(*arguments).items()})
        with self.path.open("a", newline="") as file:
            writer = csv.DictWriter(file, list(self.rows[-1]), lineterminator="\n")
            if len(self.rows) == 1:
                writer.writeheader()
            writer.writerow(self.rows[-1])

    def values(self, column: str) -> dict[tuple[str, ...], np.ndarray]:
        """The values over seeds, by the other keys."""
        groups = defaultdict(list)
        for row in self.rows:
            groups[tuple(row[key] for key in self.keys if key != "seed")].append(float(row[column]))
        return {setting: np.array(values) for setting, values in groups.items()}


def fit(pairs: Preferences, method: str, epsilon: float, seed: int, **settings: Any) -> RewardModel:
    privacy = RewardPrivacy(epsilon, noise_seed=seed)
    return fit_reward(pairs, RewardConfig(method=method, privacy=privacy, **settings)).model


def relative_error(model: RewardModel, truth: np.ndarray) -> float:
    return float(((model.weights.numpy() - truth) ** 2).sum() / (truth @ truth))


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    for cells in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, cells))} |")
    print()
