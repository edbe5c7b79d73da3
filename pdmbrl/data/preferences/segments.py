"""Pairs of segments: written out in the file, cut from a dataset, or taken from a set of queries."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pdmbrl.common.console import warn
from pdmbrl.common.errors import UserError
from pdmbrl.data.limits import check_bytes
from pdmbrl.data.preferences.columns import Roles
from pdmbrl.data.preferences.pairs import Floats, Segments
from pdmbrl.data.preferences.query_file import QUERY_FILE, Queries, read_queries
from pdmbrl.data.preferences.sources import Source
from pdmbrl.data.trajectories.dataset import Integers, Trajectories

_PUBLIC_PAIRS = 2000


def whole_numbers(source: Source, name: str, low: int, high: NDArray[np.int64] | int, what: str) -> Integers:
    """[pairs], each from `low` to `high`."""
    values = source.vectors(name)
    wrong = (values.shape[1] != 1) | (values[:, 0] % 1 != 0) | (values[:, 0] < low) | (values[:, 0] > high)
    if wrong.any():
        index = int(wrong.argmax())
        limit = np.broadcast_to(high, len(values))[index]
        raise source.error(name, index, f"holds {values[index, 0]:.10g}. Give {what}, from {low} to {limit}")
    return values[:, 0].astype(np.int64)


def inline_segments(source: Source, roles: Roles) -> Segments:
    stem = "observations" if "observations_a" in roles else "segment"
    sides, widths = [], set()
    for side in "ab":
        name = roles[f"{stem}_{side}"][0]
        segments = source.segments(name)
        observed = [segment.shape[1] for segment in segments]
        if f"actions_{side}" in roles:
            segments = _with_actions(source, roles[f"actions_{side}"][0], segments)
        for index, segment in enumerate(segments):
            widths.add((observed[index], segment.shape[1]))
            if len(widths) > 1:
                raise source.error(
                    name, index, "has steps of another size than the first segment's. Make all alike"
                )
        if f"length_{side}" in roles:
            stored = np.array([len(segment) for segment in segments])
            lengths = whole_numbers(source, roles[f"length_{side}"][0], 1, stored, "the number of steps")
            segments = [segment[:length] for segment, length in zip(segments, lengths, strict=True)]
        sides.append(segments)
    lengths = np.array([[len(segment) for segment in side] for side in sides]).T
    observation_dim, width = widths.pop()
    steps = _blank(lengths, width)
    for place, segments in enumerate(sides):
        for index, segment in enumerate(segments):
            steps[index, place, : len(segment)] = segment
    return Segments(steps, lengths, observation_dim)


def _with_actions(source: Source, name: str, observations: list[Floats]) -> list[Floats]:
    joined = []
    for index, (states, actions) in enumerate(zip(observations, source.segments(name), strict=True)):
        if len(states) - len(actions) not in (0, 1):
            raise source.error(
                name, index, f"has {len(actions)} steps for {len(states)} observations. Give one each"
            )
        joined.append(np.concatenate([states[: len(actions)], actions], 1))
    return joined


def indexed_segments(source: Source, roles: Roles, data: Trajectories, length: int | None) -> Segments:
    """A start counts rows of the whole dataset from 0 or, with an episode column, of that episode."""
    starts, lengths = [], []
    for side in "ab":
        first, room = np.zeros(1, dtype=np.int64), np.array([data.steps])
        if f"episode_{side}" in roles:
            episodes = whole_numbers(source, roles[f"episode_{side}"][0], 0, data.episodes - 1, "an episode")
            first, room = data.offsets[episodes], data.lengths[episodes]
        own = roles.get(f"length_{side}") or roles.get("length")
        if not (own or length or f"end_{side}" in roles):
            raise UserError("The segments are given by their starts alone. Add segment_length=STEPS.")
        needed = 1 if own or f"end_{side}" in roles else length or 1
        start = whole_numbers(
            source, roles[f"start_{side}"][0], 0, room - needed, f"a start in {data.source}"
        )
        if own:
            count = whole_numbers(source, own[0], 1, room - start, "a length that stays inside the data")
        elif f"end_{side}" in roles:
            count = whole_numbers(source, roles[f"end_{side}"][0], 1, room, "the row after the last") - start
            if count.min() < 1:
                raise source.error(
                    roles[f"end_{side}"][0], int(count.argmin()), "is not past the start. Correct it"
                )
        else:
            count = np.full(len(start), needed)
        starts.append(first + start)
        lengths.append(count)
    begin, steps = np.stack(starts, 1), np.stack(lengths, 1)
    episode_of = [np.searchsorted(data.offsets, rows, side="right") for rows in (begin, begin + steps - 1)]
    if crossing := int((episode_of[0] != episode_of[1]).sum()):
        warn(f"{crossing:,} segments run on into the next episode. Check that they index {data.source}.")
    return _cut(data, begin, steps)


def public_segments(data: Trajectories, length: int | None) -> Segments:
    """Pairs from all over a public dataset, chosen with no regard to which were labelled."""
    length = min(length or 25, data.steps)
    starts = np.random.default_rng(0).integers(0, data.steps - length + 1, (_PUBLIC_PAIRS, 2))
    return _cut(data, starts, np.full_like(starts, length))


def _cut(data: Trajectories, starts: Integers, lengths: Integers) -> Segments:
    segments = Segments(
        _blank(lengths, data.observation_dim + data.action_dim), lengths, data.observation_dim
    )
    rows = (starts[..., None] + np.arange(lengths.max()))[segments.mask()]
    segments.steps[segments.mask()] = np.concatenate([data.observations[rows], data.actions[rows]], 1)
    return segments


def _blank(lengths: Integers, width: int) -> Floats:
    shape = (*lengths.shape, int(lengths.max()), width)
    check_bytes("The set of segments", 16 * int(np.prod(shape)), "its steps, with their working copies,")
    return np.zeros(shape, dtype=np.float32)


def find_queries(labels: Path, given: str | Path | None) -> Queries | None:
    """The queries that were named, or else those beside `labels` or one folder up."""
    if given is not None:
        return read_queries(Path(given).expanduser())
    folders = list(labels.resolve().parents)[:2]
    return next((read_queries(folder) for folder in folders if (folder / QUERY_FILE).is_file()), None)


def drawn_from(segments: Segments, queries: Queries) -> bool:
    def contents(pairs: Segments) -> set[bytes]:
        flat = pairs.steps.reshape(-1, *pairs.steps.shape[2:])
        return {steps[:length].tobytes() for steps, length in zip(flat, pairs.lengths.ravel(), strict=True)}

    return contents(segments) <= contents(queries.segments)
