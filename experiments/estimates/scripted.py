"""Rules of every quality, as the actions that each takes in some rows. A policy is fitted to each."""

from dataclasses import dataclass
from typing import Any

import dosing
import numpy as np
import pandas as pd

import pdmbrl


@dataclass(frozen=True)
class Script:
    rows: dict[str, np.ndarray]
    actions: dict[str, list[np.ndarray]]
    """For each rule, its action columns in the log's own values."""


def of_random_task(task: Any, _: pdmbrl.TrainConfig) -> Script:
    """`best` is the simulator's best linear policy, and `good` is that within what the logs show."""
    seen = []
    for controller in (task.logged(2), task.linear(task.best_weights), task.linear(-task.best_weights)):

        def watched(features: np.ndarray, shown: dict[str, np.ndarray], act: Any = controller) -> np.ndarray:
            seen.append((features, shown))
            return act(features, shown)

        list(task.steps(watched, 40 + 4000 // task.horizon, 2))
    features = np.concatenate([features for features, _ in seen])
    logged = task.skill * task.best_weights + (1 - task.skill) * task.habit
    aimless = np.random.default_rng(task.number).normal(size=logged.shape) / np.sqrt(len(logged))
    scores = (features @ weights[1:] + weights[0] for weights in (logged, task.best_weights, aimless))
    rules = _choices(task, *scores) if task.choices else _amounts(task, *map(np.tanh, scores))
    return Script({name: np.concatenate([shown[name] for _, shown in seen]) for name in seen[0][1]}, rules)


def _choices(
    task: Any, usual: np.ndarray, best: np.ndarray, aimless: np.ndarray
) -> dict[str, list[np.ndarray]]:
    """Among the actions that the logs take over a tenth of an even share of the time."""
    odds = np.exp((usual - usual.max(1, keepdims=True)) / (1.5 * task.spread))
    is_common = odds / odds.sum(1, keepdims=True) > 0.1 / task.choices
    scores = {"good": best, "clone": usual, "aimless": aimless, "harmful": -best}
    rules = {name: [np.where(is_common, each, -np.inf).argmax(1)] for name, each in scores.items()}
    return rules | {"best": [best.argmax(1)]}


def _amounts(
    task: Any, usual: np.ndarray, best: np.ndarray, aimless: np.ndarray
) -> dict[str, list[np.ndarray]]:
    def toward(target: np.ndarray, deviations: float) -> list[np.ndarray]:
        distances = np.linalg.norm(target - usual, axis=1, keepdims=True) + 1e-9
        moved = usual + (target - usual) * np.minimum(1, deviations * task.spread / distances)
        return list((moved.clip(-1, 1).T + 1) * task.high / 2)

    return {
        "good": toward(best, 2.5),
        "clone": toward(usual, 0),
        "aimless": toward(aimless, 1.5),
        "harmful": toward(2 * usual - best, 1.5),
        "best": toward(best, np.inf),
    }


def _rows(config: pdmbrl.TrainConfig) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    log = pd.read_csv(config.dataset)
    return log, {name: log[name].to_numpy() for name in config.columns["obs"]}


def _of_dosing(config: pdmbrl.TrainConfig) -> Script:
    log, rows = _rows(config)
    dose, vitamin = dosing.hand_rule(log, None)
    vitamin, kept = np.where(vitamin, "yes", "no"), log.prev_dose.to_numpy()
    rules = {"good": dose.to_numpy(), "unchanged": kept, "harmful": kept * (log.inr.to_numpy() / 2.5) ** 0.15}
    return Script(rows, {name: [doses, vitamin] for name, doses in rules.items()})


def _of_pricing(config: pdmbrl.TrainConfig) -> Script:
    log, rows = _rows(config)
    usual = 1.6 + 0.25 * log.season.to_numpy()
    return Script(rows, {"good": [usual + 0.2], "clone": [usual], "harmful": [usual - 0.15]})


def _of_reminders(config: pdmbrl.TrainConfig) -> Script:
    log, rows = _rows(config)
    good = np.where(log.age >= 55, "letter", np.where(log.smartphone, "sms", "none"))
    return Script(rows, {"good": [good], **{name: [np.full(len(log), name)] for name in ("none", "call")}})


FIELDS = {"dosing": _of_dosing, "pricing": _of_pricing, "reminders": _of_reminders}
