"""Cells of a table as numbers, booleans and labels. A bad cell is named by file, column and row.

What a cell means never depends on other cells; they only decide whether `1,234` is refused as ambiguous.
"""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pdmbrl.common.errors import UserError
from pdmbrl.data.tables.delimited import BLANKS
from pdmbrl.data.trajectories.dataset import Flags, Integers

DecimalMark: TypeAlias = Literal["point", "comma", "mixed"]

TRUE_WORDS = ("true", "t", "yes", "y", "on", "wahr", "vrai", "verdadero", "ja", "oui")
FALSE_WORDS = ("false", "f", "no", "n", "off", "falsch", "faux", "falso", "nein", "non")
MISSING_WORDS = ("", "nan", "na", "n/a", "#n/a", "<na>", "null", "none", "-", "?")

_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_SPACES = "[ '\u2019\u00a0\u202f\u2009]"


@dataclass(frozen=True)
class Cells:
    """Consecutive rows of some columns. `lines` [rows] is None for Parquet."""

    source: str
    table: pa.Table
    first_row: int
    lines: Integers | None
    mark: DecimalMark

    def __len__(self) -> int:
        return int(self.table.num_rows)

    def place(self, index: int) -> str:
        return describe_row(self.first_row + index, None if self.lines is None else int(self.lines[index]))

    def error(self, name: str, index: int, problem: str) -> UserError:
        return UserError(f"{self.source}: column {name!r}, {self.place(int(index))} {problem}.")

    def text(self, name: str) -> pa.Array:
        """[rows] strings without surrounding blanks. An empty cell gives the empty string."""
        try:
            column = pc.cast(self._column(name), pa.string())
        except pa.ArrowException:
            raise self.error(name, 0, f"holds a {self.table[name].type}. Store plain values") from None
        return pc.utf8_trim(column.fill_null(""), BLANKS)

    def labels(self, name: str) -> pa.Array:
        """[rows] identifiers as strings, none of them missing."""
        labels = self.text(name)
        missing = _among(pc.utf8_lower(labels), MISSING_WORDS)
        self._refuse(name, missing, labels, "which stands for a missing value. Fill it in")
        return labels

    def numbers(self, name: str) -> NDArray[np.float64]:
        """[rows] finite numbers."""
        return self._numbers(name, self._column(name), 1)

    def vectors(self, name: str) -> NDArray[np.float64]:
        """[rows, width] from a column of numbers (width 1) or of lists such as `[0.1, 0.2]`."""
        column = self._column(name)
        if _is_text(column) and (column[0].as_py() or "").lstrip().startswith("["):
            text = self.text(name)
            self._refuse(name, ~_matches(text, r"(?s)^\[.*\]$"), text, "which is not a list. Close it with ]")
            column = pc.split_pattern_regex(pc.utf8_trim(text, "[]" + BLANKS), r",?\s+|,")
        if not hasattr(column, "value_lengths"):
            return self.numbers(name)[:, None]
        widths = column.value_lengths().fill_null(0).to_numpy()
        if (wrong := (widths != widths[0]) | (widths == 0)).any():
            index = int(wrong.argmax())
            raise self.error(name, index, f"holds a list of {widths[index]}. Give every row the same length")
        return self._numbers(name, column.flatten(), int(widths[0])).reshape(len(self), -1)

    def flags(self, name: str) -> Flags:
        """[rows] booleans from TRUE/FALSE, yes/no or 1/0, in any letter case."""
        text = self.text(name)
        words = pc.utf8_lower(text)
        true = _among(words, TRUE_WORDS) | _matches(words, r"^\+?0*1([.,]0*)?(e\+?0+)?$")
        false = _among(words, FALSE_WORDS) | _matches(words, r"^[+-]?0+([.,]0*)?(e\+?0+)?$")
        self._refuse(name, ~(true | false), text, "which is neither true nor false. Write 1 or 0")
        return true

    def instants(self, name: str) -> NDArray[np.float64]:
        """[rows] numbers that put the rows in order, from numbers or ISO 8601 times."""
        column = self._column(name)
        if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
            column = pc.cast(column, pa.timestamp("us"), safe=False).cast(pa.int64())
        elif _is_text(column) and _matches(column[:1], r"^\s*\d{4}-\d\d-\d\d")[0]:
            text = self.text(name)
            zone = "UTC" if _matches(text[:1], r":\d\d(\.\d+)?(Z|[+-][\d:]+)$")[0] else None
            try:
                column = pc.divide(pc.cast(text, pa.timestamp("ns", zone)).cast(pa.int64()), 1000)
            except pa.ArrowInvalid as error:
                raise UserError(f"{self.source}: column {name!r}: {error}. Write ISO 8601 times.") from None
        return self._numbers(name, column, 1)

    def _column(self, name: str) -> pa.Array:
        column = self.table[name].combine_chunks()
        if pa.types.is_string_view(column.type):  # Polars' strings
            return column.cast(pa.string())
        return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column

    def _numbers(self, name: str, column: pa.Array, width: int) -> NDArray[np.float64]:
        is_text = _is_text(column)
        values = None
        if not is_text or self.mark == "point":
            try:
                values = pc.cast(column, pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            except pa.ArrowException:
                if not is_text:
                    raise self.error(name, 0, f"holds a {column.type}. Store numbers") from None
        if values is None:
            values = self._spelled_numbers(name, pc.utf8_trim(column.fill_null(""), BLANKS), width)
        remedy = "which is not a finite number. Repair the value or remove the record"
        self._refuse(name, ~np.isfinite(values), column, remedy, width)
        return np.asarray(values, dtype=np.float64)

    def _spelled_numbers(self, name: str, text: pa.Array, width: int) -> NDArray[Any]:
        """Numbers with decimal commas, grouped digits or a typographic minus; NaN where there is none."""
        for mark, own in ((",", "comma"), (r"\.", "point")):
            if self.mark != own:
                remedy = (
                    "where the mark may be decimal or group thousands. Use one decimal mark and no grouping"
                )
                self._refuse(name, _matches(text, _ambiguous(mark)), text, remedy, width)
        plain = pc.replace_substring(text, ",", ".")
        odd = ~_matches(plain, _NUMBER)
        if odd.any():
            plain = pc.replace_with_mask(plain, pa.array(odd), _respelled(text.filter(odd)))
        return np.asarray(pc.cast(plain, pa.float64()).to_numpy())

    def _refuse(self, name: str, wrong: Flags, values: pa.Array, problem: str, width: int = 1) -> None:
        if not wrong.any():
            return
        index = int(wrong.argmax())
        value = values[index].as_py()
        if value is None or not str(value).strip(BLANKS):
            raise self.error(name, index // width, "is empty. Fill it in or remove the record")
        shown = "NaN" if str(value).lower() == "nan" else repr(str(value)[:40])
        raise self.error(name, index // width, f"holds {shown}, {problem}")


def describe_row(row: int, line: int | None) -> str:
    """`row` counts from 0, and is shown counting from 1."""
    return f"row {row + 1} ({'counting from 1' if line is None else f'line {line}'})"


def decimal_mark(table: pa.Table, delimiter: str) -> DecimalMark:
    """The mark that the first rows use where it cannot be grouping thousands."""
    columns = [column.combine_chunks() for column in table.slice(0, 1000).columns if _is_text(column)]
    text = pc.utf8_trim(pa.concat_arrays([pa.array([""]), *(c.cast(pa.string()) for c in columns)]), BLANKS)
    comma, point = (
        (_matches(text, f"^[+\u2212-]?\\d*{mark}\\d+([eE].*)?$") & ~_matches(text, _ambiguous(mark))).any()
        for mark in (",", r"\.")
    )
    if comma or point:
        return "mixed" if comma and point else "comma" if comma else "point"
    return "comma" if delimiter == ";" and not _matches(text, r"\d\.\d").any() else "point"


def _respelled(text: pa.Array) -> pa.Array:
    """Rarer spellings as plain numbers, and anything else as "nan"."""
    text = pc.replace_substring_regex(pc.utf8_lower(pc.utf8_normalize(text, "NFKC")), "[\u2212\u2013]", "-")
    for group, decimal in ((",", r"\."), (r"\.", ","), (_SPACES, "[.,]")):
        grouped = _matches(text, rf"^[+-]?[1-9]\d{{0,2}}({group}\d{{3}})+({decimal}\d*)?$")
        grouped &= ~_matches(text, _ambiguous("[.,]"))
        text = pc.if_else(grouped, pc.replace_substring_regex(text, group, ""), text)
    text = pc.replace_substring(text, ",", ".")
    for word, digit in (("true", "1"), ("false", "0")):
        text = pc.if_else(pc.equal(text, word), digit, text)
    return pc.if_else(_matches(text, _NUMBER), text, "nan").cast(text.type)


def _ambiguous(mark: str) -> str:
    return f"^[+\u2212\u2013-]?[1-9]\\d{{0,2}}{mark}\\d{{3}}$"


def _is_text(column: pa.Array) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def _matches(text: pa.Array, pattern: str) -> Flags:
    return np.array(pc.match_substring_regex(text, pattern).fill_null(False), dtype=bool)


def _among(text: pa.Array, words: tuple[str, ...]) -> Flags:
    return np.array(pc.is_in(text, pa.array(words)), dtype=bool)
