"""Columns that are read beside the roles: measures such as a harm or a cost, and one that names groups.

They take no part in cutting episodes or in any digest, so a dataset is the same one with or without them.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pdmbrl.common.errors import UserError
from pdmbrl.data.names import normalise
from pdmbrl.data.roles import listed, matching, usual_role
from pdmbrl.data.tables.cells import Cells
from pdmbrl.data.trajectories.action_masks import FLAGS, flags_of_fields
from pdmbrl.data.trajectories.dataset import Flags, Floats, Trajectories, plain_schema
from pdmbrl.data.trajectories.fields import Field
from pdmbrl.data.trajectories.layout import Layout
from pdmbrl.data.trajectories.steps import Steps, Values, on_next_row, on_previous_row
from pdmbrl.tasks.spelling import folded, measurement, text_of

# Keys of `Steps.values`, each [N, 1]. A total is a measure that is stored once for its episode.
_MEASURE, _TOTAL, _GROUP = "measure/", "total/", "group"
_AFTER_THE_STATE = ("action", "reward", "outcome", "next_obs", "terminated", "done")
_LETTERS = {"y": "1", "t": "1", "n": "0", "f": "0"}
_NOT_A_MEASURE = "which is neither a number nor yes or no. Write one of those, or leave it empty"


@dataclass(frozen=True)
class ExtraColumns:
    """The file's own name for each measure and for the groups, unless the roles bring that column along."""

    measures: Mapping[str, str] = field(default_factory=dict)
    group: str | None = None
    flags: Sequence[str] = ()
    """Those of an action mask. See `action_masks`."""

    @classmethod
    def among(
        cls, source: str, names: Sequence[str], roles: Mapping[str, Sequence[str]], layout: Layout
    ) -> "ExtraColumns":
        coded = {name for role in ("obs", "action") for name in roles[role]}
        scored = {name for role in ("reward", "outcome") for name in roles.get(role, ())}
        found = {name: _find(source, names, name) for name in (*layout.measures, layout.group) if name}
        if role := next(
            (r for r in _AFTER_THE_STATE if found.get(layout.group or "") in roles.get(r, ())), None
        ):
            raise UserError(
                f"{source}: {layout.group!r} is read as {role}, which a policy may change, so it cannot name "
                "groups. Name a column that was known before the first action."
            )
        own = {name: column for name, column in found.items() if column and column not in coded}
        measures = {name: own[name] for name in layout.measures if name in own and own[name] not in scored}
        flags = [name for name in layout.flags_among(names) if name not in coded]
        return cls(measures, own.get(layout.group or ""), flags)

    @property
    def names(self) -> list[str]:
        return [*self.measures.values(), *filter(None, [self.group]), *self.flags]

    def of_cells(self, cells: Cells, numbers: Callable[[Cells, str], Floats]) -> Values:
        """`numbers` reads a column of numbers with gaps."""
        values: Values = {FLAGS + name: numbers(cells, name) for name in self.flags}
        for name, column in self.measures.items():
            values[_MEASURE + name] = read = numbers(_with_digits_for_letters(cells, column), column)
            if read.shape[1] != 1:
                raise cells.error(column, 0, "holds a list. Name a column with one number a step")
        if self.group:
            encoded = cells.names(self.group).dictionary_encode("encode")
            values[_GROUP] = _texts(encoded.dictionary.to_pylist())[encoded.indices.to_numpy(), None]
        return values

    def of_fields(
        self, stored: Callable[[str], Field], lengths: NDArray[np.int64] | None, steps: int
    ) -> Values:
        """Each field has a row for each of `steps`, or one for each of the episodes of those `lengths`."""
        is_one_episode = lengths is not None and len(lengths) == 1
        values = flags_of_fields({name: stored(name) for name in self.flags}, steps, is_one_episode)
        for name, column in (*self.measures.items(), *[(None, self.group)] * bool(self.group)):
            own = stored(column or "").as_rows()
            is_once = lengths is not None and own.rows == len(lengths) != steps
            # The first of Gymnasium's infos is the reset's.
            has_reset = is_one_episode and own.rows == steps + 1
            own.require_shape(own.rows if is_once or has_reset else steps, 1, "the actions")
            if name is None:
                key, read = _GROUP, _each_distinct(own, text_of, object)[:steps]
            else:
                key, read = (_TOTAL if is_once else _MEASURE) + name, _field_numbers(own)[-steps:]
            values[key] = np.repeat(read, lengths, axis=0) if is_once and lengths is not None else read
        return values

    def of_episodes(self, episodes: Sequence[Callable[[str], Field]], lengths: NDArray[np.int64]) -> Values:
        parts = [
            self.of_fields(stored, lengths[place : place + 1], int(lengths[place]))
            for place, stored in enumerate(episodes)
        ]
        blank = np.full((lengths.max(), 1), np.nan, np.float32)
        return {
            key: np.concatenate([part.get(key, blank[:n]) for part, n in zip(parts, lengths, strict=True)])
            for key in {key for part in parts for key in part}
        }


def move_late_measures(steps: Steps, late: Flags, final: Flags) -> None:
    """A measure comes as `late` [N] as the reward. One on a `final` row [N] followed the step before it."""
    for key, values in steps.values.items():
        if key.startswith(_MEASURE):
            values[late] = values[on_previous_row(late)]
            before = on_next_row(final) & ~late & on_next_row(~np.isnan(values[:, 0]))
            values[before] = np.nan_to_num(values[before]) + values[on_previous_row(before)]


def with_extra_columns(data: Trajectories, layout: Layout, steps: Steps | None = None) -> Trajectories:
    """`data` with the measures and groups that `layout` asks for. It was made of `steps`, if of any."""
    measures, warnings = dict(data.measures), []
    for name in layout.measures:
        values = _measure(data, name, steps)
        if (blank := np.isnan(values)).all():
            raise UserError(f"{data.source}: {name!r} is empty. Fill it in, with 0 where nothing happened.")
        if blank.any():
            warnings.append(f"{name!r} is empty in {blank.sum():,} rows, which count as 0.")
        measures[name] = np.where(blank, np.float32(0), values)
    groups = data.groups
    if layout.group is not None:
        firsts = data.offsets[:-1]
        if steps is not None and _GROUP in steps.values:
            groups = steps.values[_GROUP][firsts, 0]
        elif groups is None or _coded_column(data, layout.group) is not None:
            values, spellings = _required_column(data, layout.group)
            distinct, places = np.unique(values[firsts], return_inverse=True)
            groups = _texts([spellings.get(float(value), value) for value in distinct])[places]
    columns = {name: _column_of(data, name, steps) for name in layout.measures}
    return replace(
        data, measures=measures, groups=groups, measure_columns=columns, warnings=(*data.warnings, *warnings)
    )


def _column_of(data: Trajectories, name: str, steps: Steps | None) -> str:
    """The data's own name for a measure. Only names decide, since two columns may hold the same values."""
    if steps and name in steps.measured:
        return steps.measured[name]
    schema = plain_schema(data)
    scored = [own for role in ("reward", "outcome") for own in steps.names.get(role, ())] if steps else []
    coded = [column.name for column in (*schema.observations, *schema.actions)]
    return (matching([*scored, *data.measures, *coded], name) or [normalise(name)])[0]


def _measure(data: Trajectories, name: str, steps: Steps | None) -> Floats:
    """[N], with NaN where it is empty."""
    stored = {} if steps is None else steps.values
    own = {role: stored[role + name] for role in (_MEASURE, _TOTAL) if role + name in stored}
    for role, kind in (("reward", _MEASURE), ("outcome", _TOTAL)):
        if steps and not own and matching(steps.names.get(role, ()), name):
            own[kind] = stored[role]
    if own:
        values = own[_MEASURE][:, 0].copy() if _MEASURE in own else np.zeros(data.steps, np.float32)
        if _TOTAL in own:
            totals = own[_TOTAL][data.last_rows, 0]
            values[np.repeat(~np.isnan(totals), data.lengths)] = 0
            values[data.last_rows] += np.nan_to_num(totals)
        return values
    if found := matching(list(data.measures), name):
        return data.measures[found[0]]
    if data.rewards is not None and usual_role(name) == ("reward", ""):
        return data.rewards
    values, spellings = _required_column(data, name)
    if not spellings:
        return values
    distinct, places = np.unique(values, return_inverse=True)
    texts = [spellings.get(float(value), "") for value in distinct]
    if wrong := [text for text in texts if _number(text) is None]:
        raise UserError(f"{data.source}: {name!r} holds {wrong[0][:40]!r}, {_NOT_A_MEASURE}.")
    return np.array([_number(text) for text in texts], np.float32)[places]


def _find(source: str, names: Sequence[str], name: str) -> str | None:
    """None for what only the roles can bring, such as `obs_3` of a wide array."""
    found = matching(names, name) or matching(names, f"infos/{name}")
    if len(found) > 1:
        raise UserError(f"{source}: {name!r} matches {listed(found)}. Name one column.")
    if not found and usual_role(name) is None and not matching(names, name.rpartition("_")[0]):
        raise UserError(f"{source} has no column {name!r}. Choose from {listed(names, 30)}.")
    return found[0] if found else None


def _coded_column(data: Trajectories, name: str) -> tuple[Floats, Mapping[float, str]] | None:
    """An observation or action [N], and what its numbers stand for if it is a category."""
    schema = plain_schema(data)
    for columns, values in ((schema.observations, data.observations), (schema.actions, data.actions)):
        names = [column.name for column in columns]
        if len(found := matching(names, name)) == 1:
            return values[:, names.index(found[0])], data.spellings.get(found[0], {})
    return None


def _required_column(data: Trajectories, name: str) -> tuple[Floats, Mapping[float, str]]:
    if (found := _coded_column(data, name)) is None:
        schema = plain_schema(data)
        names = [*data.measures, *(column.name for column in (*schema.observations, *schema.actions))]
        raise UserError(f"{data.source} has no column {name!r}. Choose from {listed(names, 30)}.")
    return found


def _with_digits_for_letters(cells: Cells, name: str) -> Cells:
    """Elsewhere a single letter may be a name, but a measure has none."""
    if pa.types.is_primitive(cells.table[name].type) or hasattr(cells.table[name].type, "value_field"):
        return cells
    text = cells.text(name)
    places = pc.index_in(pc.utf8_lower(text), pa.array(list(_LETTERS)))
    return replace(cells, table=pa.table({name: pc.coalesce(pa.array(_LETTERS.values()).take(places), text)}))


def _number(cell: object) -> float | None:
    return measurement(_LETTERS.get(folded(text_of(cell)), cell))


def _field_numbers(stored: Field) -> Floats:
    """[rows, 1], with NaN where it is empty."""
    if stored.dtype.kind in "biuf":
        return stored.floats(missing=True)

    def number(cell: object) -> float:
        if (value := _number(cell)) is None or abs(value) > np.finfo(np.float32).max:
            raise stored.error(f"holds {text_of(cell)[:40]!r}, {_NOT_A_MEASURE}")
        return value

    return _each_distinct(stored, number, np.float32)


def _each_distinct(stored: Field, convert: Callable[[Any], Any], dtype: type) -> NDArray[Any]:
    """[rows, 1] each cell converted, which is done once for each way that a value is written."""
    known: dict[str, Any] = {}
    cells = (cell for _, block in stored.placed_blocks() for cell in block[:, 0].tolist())
    cells = (None if cell != cell else cell for cell in cells)
    # Equal cells may be spelt apart, as the decimals 1.1 and 1.10 are, and the first must not speak for both.
    keyed = ((repr(cell), cell) for cell in cells)
    converted = (known[key] if key in known else known.setdefault(key, convert(cell)) for key, cell in keyed)
    return np.fromiter(converted, dtype, stored.rows)[:, None]


def _texts(values: Sequence[object]) -> NDArray[np.object_]:
    return np.array([text_of(value) for value in values], object)
