"""Rules of every quality, as the actions that each takes in some rows. A policy is fitted to each."""

from dataclasses import dataclass

import numpy as np

from experiments.benchmark.simulator import Array, Columns, Simulator

DRAWS = 100


@dataclass(frozen=True)
class Script:
    rows: Columns
    actions: dict[str, list[Array]]
    """For each rule, its action columns in the log's own values."""


def script_of(task: Simulator) -> Script:
    """`good` is the task's reference policy, held within what the logs show.

    Where there are cohorts, `unfair` is `good` for most and `harmful` for the small one.
    """
    count, logged = 40 + 4000 // task.horizon, task.logged(2)
    states = [state for actor in (logged, task.reference) for state, _, _ in task.play(actor, count, [2])]
    rows, best = _joined([task.observe(s) for s in states]), _joined([task.reference(s) for s in states])
    # Each is [rows, DRAWS].
    draws = _joined([_joined([logged(s) for _ in range(DRAWS)], np.column_stack) for s in states])
    listed, rules = task.keys.get("action_values", {}), {}
    for name in task.keys["columns"]["action"]:
        if name in listed:
            columns = _choices(draws[name], best[name], len(listed[name]))
        else:
            columns = _amounts(draws[name], best[name], task.keys["action_low"], task.keys["action_high"])
        if "cohort" in rows:
            columns["unfair"] = np.where(rows["cohort"] == "small", columns["harmful"], columns["good"])
        for rule, column in columns.items():
            rules.setdefault(rule, {})[name] = column
    return Script(rows, {rule: list(task.spelled(columns).values()) for rule, columns in rules.items()})


def _joined(parts: list[Columns], join=np.concatenate) -> Columns:
    return {name: join([part[name] for part in parts]) for name in parts[0]}


def _choices(draws: Array, best: Array, options: int) -> Columns:
    """An option is common where the logs take it over a tenth of an even share of the time."""
    shares = (draws[..., None] == np.arange(options)).mean(1)
    is_best, is_common = best[:, None] == np.arange(options), shares > 0.1 / options
    return {
        "good": (shares + is_common * is_best).argmax(1),
        "clone": shares.argmax(1),
        "harmful": (shares + is_common * ~is_best).argmax(1),
    }


def _amounts(draws: Array, best: Array, low: float, high: float) -> Columns:
    usual, deviation = draws.mean(1), draws.std(1)
    columns = {
        "good": best.clip(usual - 2.5 * deviation, usual + 2.5 * deviation),
        "clone": usual,
        "harmful": usual - (best - usual).clip(-1.5 * deviation, 1.5 * deviation),
    }
    return {rule: column.clip(low, high) for rule, column in columns.items()}
