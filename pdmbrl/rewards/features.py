"""Any kind of comparison as the numbers that a fit needs. Each row depends on its own comparison alone."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pdmbrl.data.limits import check_bytes
from pdmbrl.data.preferences.pairs import (
    FeaturePairs,
    Floats,
    ItemPairs,
    Preferences,
    SegmentPairs,
    Segments,
    content_digests,
)
from pdmbrl.models.reward import RewardModel
from pdmbrl.privacy.units import Indices

Vector = NDArray[np.float64]


@dataclass(frozen=True)
class Compared:
    """The `pairs` that a fit uses, sorted by unit, and the unit of each."""

    pairs: Preferences
    owners: Indices

    @property
    def count(self) -> int:
        return int(self.owners[-1]) + 1

    @property
    def labels(self) -> Vector:
        return self.pairs.labels.astype(np.float64)


@dataclass(frozen=True)
class Coding:
    """Between a linear reward's features and those of its fit. `whitening` follows the `scales`."""

    scales: Vector
    whitening: Vector | None = None

    def features(self, x: Floats) -> Floats:
        """Of differences [pairs, features], which it may overwrite."""
        x = x[:, : len(self.scales)]
        with np.errstate(over="ignore", invalid="ignore"):
            x /= self.scales.astype(np.float32)
            return x if self.whitening is None else (x @ self.whitening).astype(np.float32)

    def weights(self, fitted: Vector) -> Vector:
        return np.asarray((fitted if self.whitening is None else self.whitening @ fitted) / self.scales)


def owner_codes(users: NDArray[Any] | None, count: int) -> Indices:
    """[pairs] codes from 0; without users every comparison is its own."""
    return np.arange(count) if users is None else np.unique(users, return_inverse=True)[1].astype(np.int64)


def prompts_of(pairs: Preferences) -> NDArray[Any] | None:
    return (
        np.asarray(pairs.prompts) if isinstance(pairs, FeaturePairs) and pairs.prompts is not None else None
    )


def take(pairs: Preferences, rows: Indices) -> Preferences:
    if len(rows) == len(pairs.labels) and (np.diff(rows) > 0).all():
        return pairs
    common: dict[str, Any] = {
        "labels": pairs.labels[rows],
        "users": None if pairs.users is None else pairs.users[rows],
    }
    if isinstance(pairs, SegmentPairs):
        return replace(pairs, segments=pairs.segments.take(rows), **common)
    if (prompts := prompts_of(pairs)) is not None:
        common["prompts"] = prompts[rows]
    return _with_sides(pairs, *(side[rows] for side in pairs.sides()), **common)


def oriented(pairs: Preferences) -> Preferences:
    """Each pair in an order that follows from its content, since a file's own order may be the label."""
    first, second = (side.reshape(len(side), -1) for side in pairs.sides())
    rows, places, lengths = np.arange(len(first)), (first != second).argmax(1), _lengths(pairs)
    first, second = first[rows, places], second[rows, places]
    swap = np.where(first == second, lengths[:, 0] > lengths[:, 1], first > second)
    labels = np.where(swap, 1 - pairs.labels.astype(np.float64), pairs.labels)
    if isinstance(pairs, SegmentPairs):
        order = rows[:, None], np.stack([swap, ~swap], 1).astype(np.int64)
        segments = replace(
            pairs.segments, steps=pairs.segments.steps[order], lengths=pairs.segments.lengths[order]
        )
        return replace(pairs, segments=segments, labels=labels)
    first, second = pairs.sides()
    swap = swap.reshape(-1, *[1] * (first.ndim - 1))
    return _with_sides(pairs, np.where(swap, second, first), np.where(swap, first, second), labels=labels)


def content_ranks(pairs: Preferences) -> Indices:
    """[pairs] ranks by what was compared and by whom. Only rows that agree on both share one."""
    users = np.zeros(len(pairs.labels), dtype=np.int64) if pairs.users is None else pairs.users
    prompts = users if (given := prompts_of(pairs)) is None else given
    columns = users.tolist(), prompts.tolist(), *_lengths(pairs).T.tolist()
    keys = list(zip(content_digests(pairs), *columns, strict=True))
    ranks = {key: rank for rank, key in enumerate(sorted(set(keys)))}
    return np.array([ranks[key] for key in keys], dtype=np.int64)


def _lengths(pairs: Preferences) -> Indices:
    """[pairs, 2]. Only these tell a segment that ends in zeros from a shorter one, which is padded."""
    if isinstance(pairs, SegmentPairs):
        return pairs.segments.lengths
    return np.ones((len(pairs.labels), 2), dtype=np.int64)


def _with_sides(
    pairs: FeaturePairs | ItemPairs, a: NDArray[Any], b: NDArray[Any], **changes: Any
) -> Preferences:
    if isinstance(pairs, ItemPairs):
        return replace(pairs, items_a=a, items_b=b, **changes)
    return replace(pairs, features_a=a, features_b=b, **changes)


def as_segments(pairs: FeaturePairs | SegmentPairs) -> Segments:
    """A feature vector is a segment of one step."""
    if isinstance(pairs, SegmentPairs):
        return pairs.segments
    steps = np.stack(pairs.sides(), 1, dtype=np.float32)[:, :, None]
    return Segments(steps, np.ones((len(steps), 2), dtype=np.int64), steps.shape[-1])


def step_signs(segments: Segments) -> Floats:
    """[pairs, 2, longest]: the logit for b is the sum of these times the steps' rewards."""
    signs = segments.mask() * np.array([[-1], [1]]) / segments.lengths.max(1)[:, None, None]
    return np.asarray(signs, dtype=np.float32)


def step_features(segments: Segments, model: RewardModel) -> Floats:
    """[pairs, 2, longest, features]"""
    return model.features(torch.from_numpy(segments.steps)).numpy()


def differences(pairs: Preferences | Segments, model: RewardModel) -> Floats:
    """[pairs, features]: a linear reward's logit for b is this times its weights. A new array.

    Segments have one more, for the reward's constant, which shows where their lengths differ.
    """
    if isinstance(pairs, FeaturePairs):
        with np.errstate(over="ignore"):
            return np.asarray(np.subtract(pairs.features_b, pairs.features_a, dtype=np.float32))
    if isinstance(pairs, ItemPairs):
        return _item_differences(pairs, model.shape.items or [])
    segments = pairs.segments if isinstance(pairs, SegmentPairs) else pairs
    sums = np.einsum("psl,pslf->pf", step_signs(segments), step_features(segments, model))
    longer = np.diff(segments.lengths) / segments.lengths.max(1, keepdims=True)
    return np.hstack([sums, longer], dtype=np.float32)


def check_item_table(pairs: ItemPairs, items: int) -> None:
    check_bytes("The table of items", 4 * len(pairs.labels) * items, "one row for each comparison")


def _item_differences(pairs: ItemPairs, items: list[str]) -> Floats:
    """A comparison with an item that is not listed says nothing."""
    check_item_table(pairs, len(items))
    place = {name: index for index, name in enumerate(items)}
    a, b = (np.array([place.get(name, -1) for name in side.tolist()]) for side in pairs.sides())
    rows = np.flatnonzero((a >= 0) & (b >= 0))
    result = np.zeros((len(a), len(items)), dtype=np.float32)
    result[rows, b[rows]] += 1
    result[rows, a[rows]] -= 1
    return result
