"""The one mapping between a raw value and its code. Training, `predict`, formulas and exports all use it.

A number is its own code. So is a category's value if all are numbers that float32 keeps apart, and else its
code is its place among them. NaN is the code of a missing value.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pdmbrl.common.errors import UserError
from pdmbrl.tasks.spelling import (
    LARGEST_EXACT,
    MISSING_VALUES,
    MISSING_WORDS,
    YES_NO,
    folded,
    is_ambiguous,
    measurement,
    plain_number,
    shown,
    spelling,
    text_of,
)

Values: TypeAlias = tuple[int | float, ...] | tuple[str, ...]

LARGEST_VALUE = 10**38
_LARGEST_DOUBLE, _LARGEST_LONG = 2**53, 2**63 - 1


def amount(text: str) -> Decimal | None:
    """The number that a spelling stands for: exact if it is large, and else as float32 holds it."""
    if (plain := plain_number(text)) is None:
        return None
    number = Decimal(plain)
    return number if number.copy_abs() > LARGEST_EXACT else Decimal(float(np.float32(number)))


def listed_values(given: Iterable[object]) -> tuple[Values, bool]:
    """A category's values as they are kept, and whether they are `literal`.

    They are numbers if each is written as Python writes one, so `007` and `2E1` are names.
    """
    named = {spelling(value): shown(value) for value in given}
    amounts = set(map(amount, named))
    are_amounts = None not in amounts and len(amounts) == len(named)
    numbers = [number for text in named if (number := _written_number(text)) is not None]
    if len(numbers) < len(named) or not are_amounts:
        return tuple(named.values()), not are_amounts and amounts != {None}
    is_small = all(abs(number) <= LARGEST_EXACT for number in numbers)
    return tuple(sorted(map(float, numbers)) if is_small else numbers), False


def _written_number(text: str) -> int | float | None:
    if (plain := plain_number(text)) is None or abs(number := float(plain)) >= LARGEST_VALUE:
        return None
    if text.removeprefix("-").isdigit():
        return int(text) if str(int(text)) == text else None
    return number if text in (str(number), np.format_float_positional(number)) else None


@dataclass(frozen=True)
class Codec:
    """Of one column. `values` is None for a number.

    A cell meets the value with its spelling or else, unless the values are `literal`, the one of its amount.
    So `0.50` meets the dose 0.5, while among the codes `250.1` and `V30`, `250.10` is another.
    """

    name: str
    values: Values | None = None
    literal: bool = False

    @cached_property
    def is_placed(self) -> bool:
        """Whether a value's code is its place."""
        return any(isinstance(value, str) or abs(value) > LARGEST_EXACT for value in self.values or ())

    @cached_property
    def codes(self) -> tuple[float, ...]:
        values = self.values or ()
        return tuple(map(float, range(len(values)) if self.is_placed else values))

    @cached_property
    def other(self) -> float:
        """The code of every value that is not listed."""
        return math.floor(min((0.0, *self.codes))) - 1.0

    @cached_property
    def by_spelling(self) -> dict[str, float]:
        """The code of each value. Where they are a yes and a no, also of every word for those."""
        listed = dict(zip(map(spelling, self.values or ()), self.codes, strict=True))
        answers = {YES_NO.get(text, {"0": 0, "1": 1}.get(text)): code for text, code in listed.items()}
        if len(listed) != 2 or answers.keys() != {0, 1}:
            return listed
        return {spelling(word): answers[answer] for word, answer in YES_NO.items()}

    @cached_property
    def by_amount(self) -> dict[Decimal, float]:
        pairs = () if self.literal else self.by_spelling.items()
        return {number: code for text, code in pairs if (number := amount(text)) is not None}

    def code_of(self, value: object) -> float:
        """Raises `UserError` for a cell that is no number where one is due, or that may be two values."""
        if self.values is None:
            if (number := measurement(value)) is None:
                raise self._error(value, "Give a number with no mark between its thousands, or NaN")
            return number
        if (code := self._listed_code(text := spelling(value))) is not None:
            return code
        if is_ambiguous(text) and any(self._listed_code(text.replace(",", m)) is not None for m in ("", ".")):
            raise self._error(
                value,
                "Its comma may be decimal or group thousands. Write it without one or, for a log, set "
                "columns.decimal=point or columns.decimal=comma",
            )
        return math.nan if text in self.missing else self.other

    @cached_property
    def missing(self) -> frozenset[str]:
        """The spellings of a missing category."""
        are_numbers = self.values and not isinstance(self.values[0], str)
        return frozenset(MISSING_WORDS) if are_numbers else MISSING_VALUES - self.by_spelling.keys()

    def encode(self, cells: NDArray[Any]) -> NDArray[np.float32]:
        """Raw `cells`, of any type and shape, as their codes."""
        if cells.dtype.kind in "biuf":
            if self.values is None:
                return cells.astype(np.float32)
            numbers, places = np.unique(cells, return_inverse=True)
            return np.array(list(map(self.code_of, numbers)), np.float32)[places].reshape(cells.shape)
        texts = list(map(text_of, cells.ravel().tolist()))
        codes = {text: self.code_of(text) for text in dict.fromkeys(texts)}
        if self.values is None and any(code not in (0, 1) and code == code for code in codes.values()):
            for word in (text for text in codes if folded(text) in YES_NO):
                raise self._error(word, "Its other values are measurements. Give a number, or NaN")
        return np.array([codes[text] for text in texts], np.float32).reshape(cells.shape)

    @cached_property
    def own_values(self) -> tuple[int | float | str, ...]:
        """As they are handed out: whole numbers as such, if all are."""
        values = self.values or ()
        is_whole = not any(isinstance(value, str) or value % 1 for value in values)
        return tuple(map(int, values)) if is_whole else values

    def decode(self, codes: NDArray[Any]) -> NDArray[Any]:
        """The inverse of `encode`. A category gives objects, with None for what is not listed."""
        if self.values is None:
            return codes
        known, given = np.array([*self.codes, np.inf], np.float32), np.asarray(codes, np.float32)
        places = np.searchsorted(known, given).clip(max=len(self.codes))
        found: NDArray[Any] = np.array([*self.own_values, None], object)[
            np.where(known[places] == given, places, -1)
        ]
        return found

    def _listed_code(self, text: str) -> float | None:
        if text in self.by_spelling or not self.by_amount:
            return self.by_spelling.get(text)
        return None if (number := amount(text)) is None else self.by_amount.get(number)

    def _error(self, value: object, remedy: str) -> UserError:
        return UserError(f"The column {self.name} holds {text_of(value)[:40]!r}. {remedy}.")


def exact_type(codecs: Sequence[Codec]) -> str:
    """The NumPy type of a table that holds these columns' own values exactly."""
    values = [value for codec in codecs for value in codec.own_values]
    numbers = [value for value in values if not isinstance(value, str)]
    if len(numbers) < len(values):
        return "object"
    largest = max(map(abs, numbers), default=0)
    if all(codec.values for codec in codecs) and all(isinstance(number, int) for number in numbers):
        return "int64" if largest <= _LARGEST_LONG else "object"
    if largest <= LARGEST_EXACT and all(float(np.float32(number)) == number for number in numbers):
        return "float32"
    return "float64" if largest <= _LARGEST_DOUBLE else "object"


def decoded(codes: NDArray[np.float32], codecs: Sequence[Codec]) -> NDArray[Any]:
    """[rows, columns] codes of listed values and of numbers, as a table of the columns' own values."""
    if not any(codec.values for codec in codecs):
        return codes
    parts = [codec.decode(part).astype(object) for codec, part in zip(codecs, codes.T, strict=True)]
    return np.stack(parts, 1).astype(exact_type(codecs))
