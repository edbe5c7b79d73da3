"""Rows that say which episode they are in: their order, and the ends that follow from it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pdmbrl.data.trajectories.dataset import Flags
from pdmbrl.data.trajectories.layout import Layout
from pdmbrl.data.trajectories.row_order import refuse_doubtful_order
from pdmbrl.data.trajectories.steps import Steps, Values, codes_by_appearance, last_of_runs


def stated_ends(values: Values) -> Flags | None:
    """[N] the ends by the file's structure, its episode numbers, its starts or its step counter."""
    if "end" in values:
        return values["end"]
    if "episode" in values:
        ends = last_of_runs(values["episode"])
    elif "start" in values:
        return np.append(values["start"][1:], True)
    elif "step" in values:
        ends = np.append(values["step"][1:] <= values["step"][:-1], True)
    else:
        return None
    return ends | last_of_runs(values["user"]) if "user" in values else ends


def order_by_episode(steps: Steps, layout: Layout, as_first_seen: bool = False) -> None:
    """Sort the rows by episode, owner and step, and set `end`. Each owner may number episodes afresh.

    Episodes go by their numbers or, with `as_first_seen`, stay in the order in which they begin.
    """
    values = steps.values
    values["episode_label"] = values["episode"]
    if {"step", "user"} <= values.keys():
        _refuse_changes_of_owner(steps)
    if as_first_seen:
        values["episode"] = codes_by_appearance(values["episode"])
        if "user" in values:
            pairs = values["episode"] * len(steps) + codes_by_appearance(values["user"])
            values["episode"] = codes_by_appearance(pairs)
    if layout.order == "rows":
        values.pop("step", None)
    keys = [values[role] for role in ("step", "user", "episode") if role in values]
    is_open = layout.order is None and not layout.reading.lenient
    if is_open and "step" in values and not _is_sorted(keys, strictly=True):
        refuse_doubtful_order(steps)
    if not _is_sorted(keys):
        order = np.lexsort(keys)
        if "step" not in values and layout.order != "rows":
            same = ~np.logical_or.reduce([last_of_runs(key[order]) for key in keys])[:-1]
            if (apart := same & (np.diff(order) != 1)).any():
                remedy = (
                    "Keep each episode's rows together, or add a 'step' column. If episodes overlap in time "
                    "and their rows are in order, set columns.order=rows"
                )
                raise steps.error(
                    "episode", order[1:][apart].min(), f"returns to an earlier episode. {remedy}"
                )
        steps.reorder(order)
    ends = stated_ends(values)
    assert ends is not None
    values["end"] = ends
    del values["episode"]
    if "step" in values and (twice := ~last_of_runs(values["step"]) & ~ends).any():
        problem = (
            "repeats a step of its episode. Remove the duplicate, or give each episode its own number. If "
            "both rows are steps and stand in order, set columns.order=rows"
        )
        raise steps.error("step", twice.argmax() + 1, problem)


def _is_sorted(keys: list[NDArray[Any]], strictly: bool = False) -> bool:
    """Whether rows are in the order of `np.lexsort(keys)` already, and with `strictly` no two are alike."""
    ordered = np.full(len(keys[0]) - 1, not strictly)
    for key in keys:
        ordered = (key[1:] > key[:-1]) | ((key[1:] == key[:-1]) & ordered)
    return bool(ordered.all())


def _refuse_changes_of_owner(steps: Steps) -> None:
    """Owners who each number their own episodes repeat steps. One who takes over a count is an error."""
    episode, step, user = (steps.values[role] for role in ("episode", "step", "user"))
    if step.dtype.kind not in "iuf":
        return
    rows = None if _is_sorted([step, episode]) else np.lexsort([step, episode])
    if rows is not None:
        episode, step, user = episode[rows], step[rows], user[rows]
    same = episode[1:] == episode[:-1]
    if not (handed := same & (user[1:] != user[:-1]) & (step[1:] == step[:-1] + 1)).any():
        return
    handed &= ~np.isin(episode[1:], episode[1:][same & (step[1:] == step[:-1])])
    if handed.any():
        row = handed.argmax() + 1
        problem = "changes inside an episode. Give each episode one owner"
        raise steps.error("user", row if rows is None else rows[row], problem)
