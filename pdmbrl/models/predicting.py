"""Finding a policy's columns in what a caller of `predict` holds."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pdmbrl.common.errors import UserError
from pdmbrl.tasks.column_names import NO_OBSERVATION, places_by_name
from pdmbrl.tasks.schema import Column, Schema


def labels_of(observation: Any) -> list[Any] | None:
    """The keys of a mapping, or the column names of a table or of one of its rows. None for an array."""
    if isinstance(observation, Mapping):
        return list(observation)
    if isinstance(observation, np.ndarray | np.void):
        return list(observation.dtype.names or ()) or None
    for attribute in ("column_names", "columns", "index"):  # Arrow; pandas and Polars; a row of pandas
        if not callable(labels := getattr(observation, attribute, list)):
            return list(labels) if any(isinstance(label, str) for label in labels) else None
    return None


def coded_frames(observation: Any, schema: Schema) -> np.ndarray:
    """Float32 [columns] or [rows, columns], with NaN for what is missing."""
    columns = schema.observations
    if [column.name for column in columns] == [NO_OBSERVATION]:
        return np.zeros((*_batch_shape(observation), 1), np.float32)
    if (labels := labels_of(observation)) is not None:
        parts = _named_parts(observation, labels, columns)
    else:
        table = _cells(observation, keeps_types=bool(schema.categories))
        table = table.reshape(1) if table.ndim == 0 and len(columns) == 1 else table
        if table.ndim not in (1, 2) or table.shape[-1] != len(columns):
            raise UserError(
                f"This policy takes observations of {len(columns)} values, one or a batch, "
                f"but got shape {tuple(table.shape)}."
            )
        if not schema.categories and table.dtype.kind in "biuf":
            return table.astype(np.float32)
        parts = [table[..., index] for index in range(len(columns))]
    coded = (column.codec.encode(part) for column, part in zip(columns, parts, strict=True))
    return np.stack(np.broadcast_arrays(*coded), -1)


def _batch_shape(observation: Any) -> tuple[int, ...]:
    """() for one row and (rows,) for a batch, whatever their columns."""
    if isinstance(observation, Mapping):
        return max((np.shape(values)[:1] for values in observation.values()), default=())
    return tuple(np.shape(observation)[:-1][:1])


def _named_parts(table: Any, labels: list[Any], columns: tuple[Column, ...]) -> list[np.ndarray]:
    places, parts = places_by_name([column.name for column in columns], list(map(str, labels))), []
    for column, place in zip(columns, places, strict=True):
        if place is None:
            raise UserError(
                f"The observation has no {column.name}, or has it twice. Give each of "
                f"{', '.join(each.name for each in columns[:24])} once, with NaN if it is missing."
            )
        parts.append(_cells(table[labels[place]], keeps_types=column.is_category))
    if max(part.ndim for part in parts) > 1 or len({part.shape for part in parts if part.ndim}) > 1:
        raise UserError("Give each column one value, or a batch of the same length as the others'.")
    return parts


def _cells(values: Any, keeps_types: bool) -> np.ndarray:
    """With `keeps_types`, a large identifier does not become a float for standing beside one, or a blank."""
    if isinstance(values, np.ndarray) or not keeps_types:
        return np.asarray(values)
    for method in ("to_pylist", "to_list", "tolist"):  # Arrow; pandas and Polars; tensors
        if hasattr(values, method):
            return np.array(getattr(values, method)(), object)
    return np.array(values, object)
