"""Tables with one row a step."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pdmbrl.common.errors import UserError
from pdmbrl.data.limits import check_shape
from pdmbrl.data.roles import ColumnMapping, assign_roles, is_known, natural_key
from pdmbrl.data.spellings import plain_spelling
from pdmbrl.data.tables.cells import Cells, describe_row
from pdmbrl.data.tables.reading import Reading
from pdmbrl.data.tables.table import Table, open_table
from pdmbrl.data.trajectories.dataset import Flags, Floats, Integers
from pdmbrl.data.trajectories.episodes import FLAG_ROLES, Steps, ends_from_counters, last_of_runs

Columns = dict[str, NDArray[Any]]

_NUMERIC_ROLES = ("obs", "action", "reward", "next_obs")


class _Labels:
    """Gives each distinct label of one column a number, batch by batch."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.codes: dict[str, int] = {}
        self._spellings: dict[str, str] = {}

    def encode(self, cells: Cells) -> Integers:
        encoded = cells.labels(self.name).dictionary_encode()
        indices, labels = encoded.indices.to_numpy(), encoded.dictionary.to_pylist()
        for index, label in enumerate(labels):
            if (other := self._spellings.setdefault(plain_spelling(label), label)) != label:
                problem = f"holds {label!r}, and an earlier row {other!r}. If they are one, spell them alike"
                raise cells.error(self.name, int((indices == index).argmax()), problem + ", else rename one")
            self.codes.setdefault(label, len(self.codes))
        return np.asarray(np.take([self.codes[label] for label in labels], indices), dtype=np.int64)

    def ranks(self) -> Integers:
        """For each code, its label's place in natural order."""
        labels = list(self.codes)
        return np.argsort(sorted(range(len(labels)), key=lambda code: natural_key(labels[code])))


def read_step_table(path: Path, columns: ColumnMapping | None, reading: Reading) -> Steps:
    source = str(path)
    table = open_table(path, lambda name: is_known(name, columns), reading)
    roles = assign_roles(source, table.names, columns, "column")
    values, discrete = _read_columns(table, roles.names)
    warnings = roles.warnings()
    rows, lines = np.arange(len(values["obs"])), values.pop("line", None)

    def place(row: int) -> str:
        return describe_row(int(rows[row]), None if lines is None else int(lines[rows[row]]))

    def error(role: str, row: int, problem: str) -> UserError:
        return UserError(f"{source}: column {roles.names[role][0]!r}, {place(row)} {problem}.")

    if "episode" in values:
        order = _episode_order(values, error)
        if (order != rows).any():
            rows = order
            for role in values:
                values[role] = values[role][order]
        ends: Flags | None = _numbered_ends(values, error)
    else:
        ends = ends_from_counters(values, error)
    if "step" in values and ends is not None:
        warnings += _missing_steps(values["step"], ends, place)
    return Steps(
        source=source,
        observations=values["obs"],
        actions=values["action"],
        rewards=values["reward"][:, 0] if "reward" in values else None,
        next_observations=values.get("next_obs"),
        flags={role: values[role] for role in FLAG_ROLES if role in values},
        ends=ends,
        counted=values.keys() & {"episode", "start", "step"} == {"step"},
        owners=values.get("user"),
        discrete_actions=discrete,
        warnings=warnings,
        place=place,
    )


def _read_columns(table: Table, names: dict[str, list[str]]) -> tuple[Columns, bool]:
    """Each role's values in file order, and whether the actions are stored as discrete."""
    source = table.source
    check_shape(source, max(1, table.most_rows), len(names["obs"]), len(names["action"]))
    labels = {role: _Labels(names[role][0]) for role in ("episode", "user") if role in names}
    values: Columns = {}
    count, discrete = 0, True
    for cells in table.batches([name for group in names.values() for name in group]):
        batch: Columns = {role: _floats(cells, names[role]) for role in _NUMERIC_ROLES if role in names}
        batch |= {role: cells.flags(names[role][0]) for role in (*FLAG_ROLES, "start") if role in names}
        batch |= {role: column.encode(cells) for role, column in labels.items()}
        if "step" in names:
            batch["step"] = cells.instants(names["step"][0])
        if cells.lines is not None:
            batch["line"] = cells.lines
        if not values:
            check_shape(source, table.most_rows, batch["obs"].shape[1], batch["action"].shape[1])
            values = {role: np.empty((table.most_rows, *a.shape[1:]), a.dtype) for role, a in batch.items()}
        widths = {
            role: values[like].shape[1] for role, like in (("obs",) * 2, ("action",) * 2, ("next_obs", "obs"))
        }
        for role, width in (widths | {"reward": 1}).items():
            if role in batch and batch[role].shape[1] != width:
                problem = f"starts a {role} of {batch[role].shape[1]} values, where {width} were expected"
                raise cells.error(names[role][0], 0, f"{problem}. Check for missing columns")
        for role, array in batch.items():
            values[role][count : count + len(cells)] = array
        count += len(cells)
        discrete = discrete and _is_discrete(cells, names["action"])
    values = {role: array[:count] for role, array in values.items()}
    for role, column in labels.items():
        values[role] = column.ranks()[values[role]]
    return values, discrete and bool(values["action"].any())


def _floats(cells: Cells, names: list[str]) -> Floats:
    parts = []
    for name in names:
        with np.errstate(over="ignore"):
            parts.append(cells.vectors(name).astype(np.float32))
        if (huge := np.isinf(parts[-1]).any(axis=1)).any():
            raise cells.error(name, int(huge.argmax()), "is too large for float32. Rescale the column")
    return np.hstack(parts)


def _is_discrete(cells: Cells, names: list[str]) -> bool:
    """Parquet says so by its type. Text has no types: there, one column of single digits is discrete."""
    if cells.lines is None:
        return all(pa.types.is_integer(cells.table[name].type) for name in names)
    return len(names) == 1 and all(
        cell.isdigit() and len(cell) == 1 for cell in cells.text(names[0]).unique()[:1000].to_pylist()
    )


def _episode_order(values: Columns, error: Callable[[str, int, str], UserError]) -> Integers:
    """Rows by episode, owner and step. Episode numbers may start afresh for each owner."""
    keys = [values[role] for role in ("step", "user", "episode") if role in values]
    order = np.arange(len(keys[0])) if _is_sorted(keys) else np.lexsort(keys)
    if "step" not in values:
        same = ~np.logical_or.reduce([last_of_runs(key[order]) for key in keys])[:-1]
        if (apart := same & (np.diff(order) != 1)).any():
            problem = (
                "returns to an earlier episode. Keep each episode's rows together, or add a 'step' column"
            )
            raise error("episode", int(order[1:][apart].min()), problem)
    return order


def _is_sorted(keys: list[NDArray[Any]]) -> bool:
    """Whether rows are in the order of `np.lexsort(keys)` already."""
    ordered = np.ones(len(keys[0]) - 1, dtype=bool)
    for key in keys:
        ordered = (key[1:] > key[:-1]) | ((key[1:] == key[:-1]) & ordered)
    return bool(ordered.all())


def _numbered_ends(values: Columns, error: Callable[[str, int, str], UserError]) -> Flags:
    ends = last_of_runs(values["episode"])
    if "user" in values:
        shared = last_of_runs(values["user"]) & ~ends
        if "step" in values and shared.any():
            _refuse_changes_of_owner(values, error)
        ends = ends | shared
    if "step" in values and (twice := (np.diff(values["step"]) == 0) & ~ends[:-1]).any():
        problem = "repeats a step of its episode. Remove the duplicate, or give each episode its own number"
        raise error("step", int(twice.argmax()) + 1, problem)
    return ends


def _refuse_changes_of_owner(values: Columns, error: Callable[[str, int, str], UserError]) -> None:
    """Owners who each number their own episodes repeat steps. One who takes over a count is an error."""
    order = np.lexsort([values["step"], values["episode"]])
    episode, advances = values["episode"][order], np.diff(values["step"][order])
    same = episode[1:] == episode[:-1]
    repeating = np.isin(episode[1:], episode[1:][same & (advances == 0)])
    if (handed := same & ~repeating & (advances == 1) & (np.diff(values["user"][order]) != 0)).any():
        problem = "changes inside an episode. Give each episode one owner"
        raise error("user", int(order[handed.argmax() + 1]), problem)


def _missing_steps(step: NDArray[np.float64], ends: Flags, place: Callable[[int], str]) -> list[str]:
    advances = np.diff(step)
    gaps = (advances > 1) & ~ends[:-1]
    if not gaps.any() or not (advances[~ends[:-1]] == 1).any():  # then these are times, not a counter
        return []
    count, first = gaps.sum(), place(int(gaps.argmax()) + 1)
    return [f"The step jumps inside an episode {count:,} times, first at {first}. Check for missing rows."]
