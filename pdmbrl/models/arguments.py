"""Checks of what a program hands to a released world model."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from pdmbrl.common.errors import UserError


def as_rows(name: str, values: ArrayLike | Tensor, width: int, rows: int | None = None) -> Tensor:
    """A float32 copy of `values`, which must be finite and [rows, width]."""
    try:
        table = (
            values.detach().cpu()
            if isinstance(values, Tensor)
            else torch.tensor(np.array(values, np.float32))
        )
    except (TypeError, ValueError) as error:
        raise UserError(f"{name} must be an array of numbers: {error}") from error
    if table.ndim != 2 or table.shape[1] != width or rows not in (None, len(table)) or not len(table):
        raise UserError(f"{name} must have shape [{rows or 'rows'}, {width}], but has {list(table.shape)}.")
    if not table.isfinite().all():
        raise UserError(f"{name} holds NaN or an infinity. Give finite numbers.")
    return table.to(torch.float32, copy=True)


def whole_number(name: str, value: object, least: int, most: int) -> int:
    if not (isinstance(value, int | np.integer) and least <= value <= most):
        raise UserError(f"{name} must be a whole number from {least} to {most:,}, but is {value!r}.")
    return int(value)


def not_negative(name: str, value: object) -> float:
    if not (isinstance(value, int | float | np.number) and 0 <= value < np.inf):
        raise UserError(f"{name} must be a finite number, 0 or more, but is {value!r}.")
    return float(value)
