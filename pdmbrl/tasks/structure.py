"""A Gymnasium space as public data, and the one mapping between its values and a row of columns."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, groupby
from typing import Annotated, Any, Literal, Self, TypeAlias

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from pdmbrl.common.errors import UserError
from pdmbrl.common.text import one_line
from pdmbrl.config import limits

MAX_NESTING, MAX_PARTS, MAX_ENTRIES = 16, 4096, 65_536
# float32 holds every whole number up to this.
_EXACT = 2**24

Path: TypeAlias = tuple[str | int, ...]
Columns: TypeAlias = NDArray[np.float64]
_Bounds = Annotated[tuple[int | float | None, ...], Field(max_length=MAX_ENTRIES)]


class _Public(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)


class Part(_Public):
    """One array of a space. Its `path` holds a Dict's keys as text, and a Tuple's places as numbers.

    `low` and `high` bound each entry, with None for no bound. They are empty if no space was declared.
    """

    path: Annotated[Path, Field(max_length=MAX_NESTING)] = ()
    kind: Literal["Box", "Discrete", "MultiDiscrete", "MultiBinary"] = "Box"
    shape: Annotated[tuple[Annotated[int, Field(ge=1, le=MAX_ENTRIES)], ...], Field(max_length=16)] = ()
    dtype: Annotated[str, Field(pattern=r"^(bool|u?int(8|16|32|64)|float(16|32|64))$")] = "float32"
    low: _Bounds = ()
    high: _Bounds = ()
    one_hot: bool = False
    """Whether its columns are those of `gymnasium.spaces.flatten`, in place of its own numbers."""

    @model_validator(mode="after")
    def _is_a_space(self) -> Self:
        if any(one_line(str(key)) != str(key) or len(str(key)) > limits.MAX_NAME_LENGTH for key in self.path):
            raise ValueError(f"a key has control characters, or more than {limits.MAX_NAME_LENGTH}")
        if self.size > MAX_ENTRIES or len(self.low) != len(self.high) or len(self.low) not in (0, self.size):
            raise ValueError("its bounds do not fit its shape")
        if self.kind != "Box":
            ends = (*self.low, *self.high)
            if not ends or not all(type(end) is int and abs(end) <= _EXACT for end in ends):
                raise ValueError(f"a discrete value is not a whole number of at most {_EXACT:,}")
            if not all(0 < len(values) <= limits.MAX_VALUES for values in self.choices):
                raise ValueError(f"a discrete part does not have from 1 to {limits.MAX_VALUES:,} values")
        if self.one_hot and not self.has_one_hot:
            raise ValueError(f"a {self.kind} is not one-hot")
        if not self.low and self.is_whole:
            raise ValueError("whole numbers have no bounds")
        try:
            if self.low and self.space.shape != self.shape:
                raise ValueError(f"a {self.kind} has another shape")
        except (AssertionError, OverflowError, TypeError) as error:
            raise ValueError(f"Gymnasium refuses it: {error}") from error
        return self

    @classmethod
    def between(cls, low: NDArray[Any], high: NDArray[Any], **fields: Any) -> "Part":
        """With the shape of its bounds."""
        lows, highs = (
            [e if math.isfinite(e) else None for e in ends.ravel().tolist()] for ends in (low, high)
        )
        return cls(shape=low.shape, low=tuple(lows), high=tuple(highs), **fields)

    @property
    def name(self) -> str:
        return "/".join(map(str, self.path))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def has_one_hot(self) -> bool:
        return self.kind in ("Discrete", "MultiDiscrete")

    @property
    def is_whole(self) -> bool:
        return np.dtype(self.dtype).kind != "f"

    @cached_property
    def choices(self) -> tuple[range, ...]:
        """The values of each entry. Empty for a Box."""
        pairs: Any = zip(self.low, self.high, strict=True)
        return () if self.kind == "Box" else tuple(range(low, high + 1) for low, high in pairs)

    @property
    def width(self) -> int:
        return sum(map(len, self.choices)) if self.one_hot else self.size

    @property
    def bounds(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Of each entry, [size], in its own type."""
        low, high = (
            np.array([infinity if end is None else end for end in ends or [None] * self.size], self.dtype)
            for ends, infinity in ((self.low, -np.inf), (self.high, np.inf))
        )
        return low, high

    @property
    def space(self) -> Space[Any]:
        dtype: Any = np.dtype(self.dtype)
        low, high = (ends.reshape(self.shape) for ends in self.bounds)
        if self.kind == "Discrete":
            own_type = {} if dtype == np.int64 else {"dtype": dtype}  # Gymnasium 1.1 has no other.
            return spaces.Discrete(len(self.choices[0]), start=self.choices[0].start, **own_type)
        if self.kind == "MultiDiscrete":
            return spaces.MultiDiscrete(high - low + 1, dtype, start=low)
        if self.kind == "MultiBinary":
            return spaces.MultiBinary(self.shape[0] if len(self.shape) == 1 else self.shape)
        return spaces.Box(low, high, self.shape, dtype)

    def fits(self, array: NDArray[Any], rows: tuple[int, ...]) -> bool:
        """A number passes for an array of one."""
        return array.shape == (*rows, *self.shape) or (self.size == 1 and array.shape == rows)

    def columns(self, entries: Columns) -> NDArray[Any]:
        """[rows, size] -> [rows, width]"""
        if not self.one_hot:
            return entries
        low, high = (np.broadcast_to(ends.astype(np.int64), entries.shape) for ends in self.bounds)
        if not ((entries >= low) & (entries <= high) & (entries % 1 == 0)).all():
            raise UserError(f"{self.name or 'A value'} is outside its space, {self.space}. Correct it.")
        batch = spaces.MultiDiscrete(high - low + 1, start=low)
        return np.asarray(spaces.flatten(batch, entries.astype(np.int64))).reshape(len(entries), self.width)

    def values(self, columns: Columns) -> NDArray[Any]:
        """[rows, width] -> the nearest values [rows, *shape] that lie in the space."""
        low, high = self.bounds
        if self.one_hot:
            stops = np.cumsum([len(values) for values in self.choices])
            columns = low + np.stack([block.argmax(1) for block in np.split(columns, stops[:-1], 1)], 1)
        inside = np.clip(np.rint(columns) if self.is_whole else columns, low, high)
        return np.reshape(inside.astype(self.dtype), (len(columns), *self.shape))


class Structure(_Public):
    """A space's `parts`, in its own order, and where their columns lie in a row."""

    parts: Annotated[tuple[Part, ...], Field(min_length=1, max_length=MAX_PARTS)]
    places: Annotated[tuple[int, ...], Field(max_length=MAX_ENTRIES)] = ()
    """The place in a row of each column of each part. Empty if they lie in that order."""
    as_vector: bool = False
    """Whether the data held these values flattened, as the world model's environments then do too."""

    @model_validator(mode="after")
    def _is_a_tree(self) -> Self:
        if sum(part.size for part in self.parts) > MAX_ENTRIES:
            raise ValueError(f"it has more than {MAX_ENTRIES:,} entries")
        if len({bool(part.low) for part in self.parts}) > 1:
            raise ValueError("only some of its parts have bounds")
        if self.places and (len(self.places) != self.width or sorted(self.places) != list(range(self.width))):
            raise ValueError("its places are not one for each column")
        self.nested(self.parts)
        return self

    @classmethod
    def of(cls, space: Space[Any], what: str) -> "Structure":
        """With every part as its own numbers. `what` names the space in a refusal."""
        try:
            return cls(parts=tuple(_parts(space, ())))
        except ValueError as error:
            cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else str(error)
            raise UserError(
                f"{what} is not supported: {cause.removeprefix('Value error, ')}. Wrap the environment so "
                "that it has only Box, Discrete, MultiDiscrete and MultiBinary spaces, in any Dict or Tuple."
            ) from error

    @property
    def width(self) -> int:
        return sum(part.width for part in self.parts)

    @property
    def is_nested(self) -> bool:
        return bool(self.parts[0].path)

    @property
    def is_declared(self) -> bool:
        """Whether an environment or a file stated the space. If not, only names and shapes are known."""
        return bool(self.parts[0].low)

    @property
    def is_bounded(self) -> bool:
        """Gymnasium writes an integer box's infinity as the largest number of its type."""
        reach = np.abs(self.bounds).max(0)
        return bool(np.isfinite(reach).all() and (reach[self.whole_columns()] < np.iinfo(np.int32).max).all())

    @property
    def is_vector(self) -> bool:
        """Whether its values are rows as they stand."""
        part = self.parts[0]
        return not self.is_nested and part.kind == "Box" and len(part.shape) == 1 and not part.is_whole

    @property
    def space(self) -> Space[Any]:
        def built(tree: Any) -> Any:
            if isinstance(tree, dict):
                return spaces.Dict([(key, built(branch)) for key, branch in tree.items()])
            return spaces.Tuple(map(built, tree)) if isinstance(tree, tuple) else tree.space

        space: Space[Any] = built(self.nested(self.parts))
        return space

    @property
    def bounds(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Of each column, [width]."""
        ends = [
            (np.zeros(part.width), np.ones(part.width)) if part.one_hot else part.bounds
            for part in self.parts
        ]
        with np.errstate(over="ignore"):  # float64's largest number, used as "no bound", becomes infinity
            low, high = (
                self._in_row(np.concatenate(end).astype(np.float32)) for end in zip(*ends, strict=True)
            )
        return low, high

    @property
    def box(self) -> spaces.Box:
        """The space of a row."""
        return spaces.Box(*self.bounds)

    @cached_property
    def part_places(self) -> tuple[tuple[int, ...], ...]:
        """For each part, the places of its columns in a row."""
        places, stops = self.places or range(self.width), accumulate(part.width for part in self.parts)
        pairs = zip(self.parts, stops, strict=True)
        return tuple(tuple(places[stop - part.width : stop]) for part, stop in pairs)

    def one_hot(self) -> "Structure":
        """With the columns of `gymnasium.spaces.flatten`."""
        return Structure(parts=tuple(p.model_copy(update={"one_hot": p.has_one_hot}) for p in self.parts))

    def choices(self) -> dict[int, range]:
        """The values of each column that holds a discrete part's own numbers, by its place."""
        pairs = zip(self.parts, self.part_places, strict=True)
        return {
            place: values
            for part, places in pairs
            if part.choices and not part.one_hot
            for place, values in zip(places, part.choices, strict=True)
        }

    def whole_columns(self) -> list[int]:
        """The places of the columns of integer boxes."""
        pairs = zip(self.parts, self.part_places, strict=True)
        return [place for part, places in pairs if part.kind == "Box" and part.is_whole for place in places]

    def split(self, value: Any) -> list[Any] | None:
        """What `value` holds for each part, or None if it lacks one. Other keys are ignored."""
        found = []
        for part in self.parts:
            branch = value
            for key in part.path:
                is_item = isinstance(branch, tuple) and isinstance(key, int) and key < len(branch)
                if not (is_item or (isinstance(branch, Mapping) and key in branch)):
                    return None
                branch = branch[key]
            found.append(branch)
        return found

    def columns(self, value: Any) -> Columns | None:
        """One value as [width], or a batch as [rows, width]. None if `value` is neither.

        A batch is as `gymnasium.vector.utils.batch_space` has it. None is a missing number.
        """
        try:
            arrays = [np.asarray(branch, np.float64) for branch in self.split(value) or ()]
        except (TypeError, ValueError):
            return None
        pairs = list(zip(self.parts, arrays, strict=False))
        for rows in ((), arrays[0].shape[:1]) if arrays else ():
            if all(part.fits(array, rows) for part, array in pairs):
                blocks = [part.columns(array.reshape(math.prod(rows), part.size)) for part, array in pairs]
                return self._in_row(np.concatenate(blocks, 1, dtype=np.float64)).reshape(*rows, self.width)
        return None

    def rows(self, value: Any) -> Columns | None:
        """As `columns`, which also takes a list or an array of objects with one value for each row."""
        is_listed = isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object)
        if not (self.is_nested and is_listed):
            return self.columns(value)
        found: list[Any] = [self.columns(item) for item in value]
        return np.stack(found) if found and all(np.ndim(row) == 1 for row in found) else None

    def values(self, columns: NDArray[Any]) -> Any:
        """The inverse of `columns`. Each number is rounded and clipped, so that it lies in the space."""
        table = np.atleast_2d(np.asarray(columns, np.float64))
        pairs = zip(self.parts, self.part_places, strict=True)
        arrays = [part.values(table[:, places]) for part, places in pairs]
        if np.ndim(columns) == 2:
            return self.nested(arrays)
        # A Discrete's value is a scalar, which a table of transitions can look up.
        firsts = zip(self.parts, arrays, strict=True)
        return self.nested([array[0] if p.kind == "Discrete" else array[0, ...] for p, array in firsts])

    def nested(self, leaves: Sequence[Any]) -> Any:
        """The inverse of `split`."""
        return _nested([(part.path, leaf) for part, leaf in zip(self.parts, leaves, strict=True)])

    def described(self) -> str:
        shown = [f"{part.name or 'an array'} {list(part.shape)}" for part in self.parts]
        return ", ".join(shown[:12]) + (f" and {len(shown) - 12} more" if shown[12:] else "")

    def _in_row(self, columns: NDArray[Any]) -> NDArray[Any]:
        return columns[..., np.argsort(self.places)] if self.places else columns


def _nested(leaves: list[tuple[Path, Any]]) -> Any:
    if not all(path for path, _ in leaves):
        if len(leaves) > 1:
            raise ValueError("two of its parts have one name")
        return leaves[0][1]
    groups = [
        (key, _nested([(path[1:], leaf) for path, leaf in group]))
        for key, group in groupby(leaves, lambda pair: pair[0][0])
    ]
    keys = [key for key, _ in groups]
    if keys == list(range(len(keys))):
        return tuple(branch for _, branch in groups)
    if not all(isinstance(key, str) for key in keys) or len(set(keys)) < len(keys):
        raise ValueError("its parts form neither a Dict nor a Tuple")
    return dict(groups)


def _parts(space: Space[Any], path: Path) -> Iterator[Part]:
    place = "/".join(map(str, path)) or "it"
    if len(path) > MAX_NESTING:
        raise ValueError(f"it is nested deeper than the limit of {MAX_NESTING}")
    if isinstance(space, spaces.Dict | spaces.Tuple):
        is_dict = isinstance(space, spaces.Dict)
        if is_dict and not all(isinstance(key, str) for key in space.spaces):
            raise ValueError(f"{place} has a key that is not text")
        branches: Any = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        if not len(space):
            raise ValueError(f"{place} is empty")
        for key, branch in branches:
            yield from _parts(branch, (*path, key))
        return
    kind: Any
    if isinstance(space, spaces.Box):
        kind, low, high = "Box", space.low, space.high
    elif isinstance(space, spaces.Discrete):
        kind, low, high = "Discrete", np.array(space.start), np.array(int(space.start) + int(space.n) - 1)
    elif isinstance(space, spaces.MultiDiscrete):
        kind, low, high = "MultiDiscrete", space.start, space.start + (space.nvec - 1)
    elif isinstance(space, spaces.MultiBinary):
        kind, low, high = "MultiBinary", np.zeros(space.shape, int), np.ones(space.shape, int)
    else:
        raise ValueError(f"{place} is a {type(space).__name__} space")
    if not 0 < low.size <= MAX_ENTRIES:
        raise ValueError(f"{place} does not have from 1 to {MAX_ENTRIES:,} entries")
    yield Part.between(low, high, path=path, kind=kind, dtype=str(space.dtype))
