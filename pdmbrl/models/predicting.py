"""Between what a caller of `predict` holds, in the file's own values, and a policy's tensors."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pdmbrl.common.errors import UserError
from pdmbrl.tasks.schema import Column, Schema
from pdmbrl.tasks.spelling import MISSING_VALUES, spelling


def is_named(observation: Any, schema: Schema) -> bool:
    """A mapping, or a table or a row of one that has the schema's columns."""
    labels = getattr(observation, "columns", getattr(observation, "index", ()))
    has_names = not callable(labels) and {column.name for column in schema.observations} <= set(
        map(str, labels)
    )
    return isinstance(observation, Mapping) or has_names


def coded_frames(observation: Any, schema: Schema) -> np.ndarray:
    """Float32 [columns] or [rows, columns], with NaN for what is missing."""
    columns = schema.observations
    if is_named(observation, schema):
        if absent := [column.name for column in columns if column.name not in observation]:
            raise UserError(
                f"The observation has no {', '.join(absent[:12])}. Give every column, with NaN if it is "
                "missing."
            )
        parts = [np.asarray(observation[column.name]) for column in columns]
        if max(part.ndim for part in parts) > 1 or len({part.shape for part in parts if part.ndim}) > 1:
            raise UserError("Give each column one value, or a batch of the same length as the others'.")
    else:
        has_names = any(column.has_names for column in columns)
        table = np.asarray(observation, object if has_names else None)
        table = table.reshape(1) if table.ndim == 0 and len(columns) == 1 else table
        if table.ndim not in (1, 2) or table.shape[-1] != len(columns):
            raise UserError(
                f"This policy takes observations of {len(columns)} values, one or a batch, "
                f"but got shape {tuple(table.shape)}."
            )
        if not schema.categories and table.dtype.kind in "biuf":
            return table.astype(np.float32)
        parts = list(np.moveaxis(table, -1, 0))
    return np.stack(np.broadcast_arrays(*map(_coded, columns, parts)), -1, dtype=np.float32)


def _coded(column: Column, values: np.ndarray) -> np.ndarray:
    values = np.asarray(values)
    if not column.is_category and values.dtype.kind in "biuf":
        return values.astype(np.float32)
    texts, places = np.unique(values.astype(str), return_inverse=True)
    nones = np.equal(values, None) if values.dtype == object else False  # type: ignore[call-overload]
    codes = [column.code_of(text) if column.is_category else _number(column, text) for text in texts.tolist()]
    return np.where(nones, np.nan, np.array(codes, np.float32)[places].reshape(values.shape))


def _number(column: Column, text: str) -> float:
    try:
        return np.nan if (word := spelling(text)) in {*MISSING_VALUES, "none"} else float(word)
    except ValueError:
        raise UserError(f"The observation {column.name} is {text[:40]!r}. Give a number, or NaN.") from None


def own_values(actions: np.ndarray, schema: Schema) -> np.ndarray:
    """Coded `actions` [rows, act] as objects if any has names, or as integers if all are whole values."""
    columns = schema.actions
    if any(column.has_names for column in columns):
        parts = [column.values_of(part) for column, part in zip(columns, actions.T, strict=True)]
        return np.stack([part.astype(object) for part in parts], 1)
    is_whole = all(column.is_category and not any(code % 1 for code in column.codes) for column in columns)
    return actions.astype(np.int64) if is_whole else actions
