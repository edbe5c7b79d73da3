"""Cells that carry a type of their own, as the text that a CSV file would hold for each."""

import importlib
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from types import ModuleType
from typing import Any

import numpy as np
import pyarrow as pa

from pdmbrl.common.errors import UserError


def reader_library(name: str, source: str, what: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise UserError(
            f"{source} is {what}, which needs the package `{name}`. "
            "Install it with: pip install 'pdmbrl[formats]'"
        ) from error


def text_column(cells: Sequence[Any], date_format: str | None) -> pa.Array:
    """Stored dates pass whatever the `date_format`, unless they stand among dates that were left as text.

    There a spreadsheet has converted only those that fit its own order of day and month.
    """
    if date_format:
        spelt = [_formatted(cell, date_format) if isinstance(cell, date) else cell for cell in cells]
        text = next((cell for cell in cells if isinstance(cell, str) and cell), None)
        if text and list(map(cell_text, spelt)) != list(map(cell_text, cells)):
            raise UserError(
                f"A column holds both stored dates and text such as {text[:40]!r}, so a spreadsheet may have "
                "exchanged day and month in some. Store all as dates, or all as text in the date_format."
            )
        cells = spelt
    return pa.array(map(cell_text, cells), pa.string(), size=len(cells))


def cell_text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, float):
        return _number_text(cell, 2**53)
    if isinstance(cell, np.float32):
        return _number_text(cell, 2**24)
    if isinstance(cell, timedelta):
        return cell_text(cell.total_seconds())
    # A spreadsheet's error, such as #N/A, has its spelling as its value.
    return "" if cell is None else str(getattr(cell, "value", cell))


def _number_text(number: float | np.float32, exact_below: int) -> str:
    if number != number:
        return ""
    if abs(float(number)) >= exact_below:
        # Spreadsheets write this for a number that has lost digits, and it is refused as an identifier.
        return np.format_float_scientific(number, min_digits=4).upper()
    return str(int(number)) if number.is_integer() else str(number)


def _formatted(day: date, date_format: str) -> str | date:
    """`day` itself where the format would lose a part of it."""
    moment = day if isinstance(day, datetime) else datetime.combine(day, time())
    try:
        text = moment.strftime(date_format)
        return text if datetime.strptime(text, date_format) == moment else day
    except ValueError:
        return day
