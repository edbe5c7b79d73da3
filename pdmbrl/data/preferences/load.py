"""The one way in for preferences: a path gives validated comparisons."""

from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import numpy as np

from pdmbrl.common.console import note, warn
from pdmbrl.common.errors import UserError
from pdmbrl.config.reward import RewardConfig
from pdmbrl.data.messages import parsed_cell
from pdmbrl.data.owner_spellings import two_spellings
from pdmbrl.data.preferences.columns import Roles, layout_of
from pdmbrl.data.preferences.labels import Votes, users_of, votes_of
from pdmbrl.data.preferences.pairs import FeaturePairs, ItemPairs, Preferences, SegmentPairs, TextPairs
from pdmbrl.data.preferences.query_file import read_queries
from pdmbrl.data.preferences.query_labels import label_files, query_labels
from pdmbrl.data.preferences.segments import (
    drawn_from,
    indexed_segments,
    inline_segments,
    public_segments,
)
from pdmbrl.data.preferences.sources import Source, open_source
from pdmbrl.data.preferences.texts import text_pairs
from pdmbrl.data.roles import listed
from pdmbrl.data.tables.reading import LENIENT, Reading
from pdmbrl.data.trajectories.load import load_trajectories


def load_preferences(config: RewardConfig) -> Preferences | TextPairs:
    """Read and check the comparisons that `pdmbrl reward` would learn from. This spends no budget.

    Args:
        config: `preferences` names a CSV, JSON, Parquet or NPZ file, or a folder of labels from `queries`.
            The keys that describe it are used too: `columns`, `labels`, `items`, `encoding`, `queries`,
            `dataset`, `date_format`, `segment_length` and `segments_public`.

    Returns:
        `FeaturePairs`, `ItemPairs`, `SegmentPairs` or `TextPairs`, as the file's columns say. Each has
        `labels` [pairs], which are 0 where a won, 1 where b won and 0.5 for a tie, and `users` [pairs] or
        None. These are the raw records: nothing in them is private.

    Raises:
        UserError: if the file is malformed, ambiguous or past a limit.
    """
    RewardConfig.require(config)
    if config.preferences is None:
        raise UserError("Say what to learn from. Add preferences=FILE (CSV, JSONL, Parquet or NPZ).")
    path = Path(config.preferences).expanduser()
    if path.is_dir():
        return query_labels(label_files(path), config)
    with open_source(path, config.columns, Reading(config.encoding)) as (source, roles):
        layout = layout_of(roles.names, bool(config.items)) or _refuse_layout(path, source.names, roles.names)
        if layout != "pair":
            if roles.unused and "user" not in roles.names and not roles.names.get("label", [])[1:]:
                note(f"Not used: {listed(roles.unused)}. If one says who labelled, set columns.user to it.")
            pairs = _read(path, source, roles.names, layout, config)
            if isinstance(pairs, ItemPairs) and (found := two_spellings(np.concatenate(pairs.sides()))):
                warn(f"{path} names the items {found}.")
            return pairs
    return query_labels([path], config)


def other_reading(config: RewardConfig) -> Preferences | TextPairs | None:
    """Of a file with both texts and items, the comparisons that `load_preferences` does not give."""
    if config.preferences is None or (path := Path(config.preferences).expanduser()).is_dir():
        return None
    with suppress(UserError), open_source(path, config.columns, Reading(config.encoding)) as (source, roles):
        own, other = (layout_of(roles.names, as_items) for as_items in (bool(config.items), not config.items))
        return None if other in (None, own) else _read(path, source, roles.names, str(other), config)
    return None


def _refuse_layout(path: Path, names: list[str], roles: Roles) -> NoReturn:
    if "label" not in roles:
        raise UserError(
            f"{path} has no labels: expected 'label' or 'winner', or both 'chosen' and 'rejected', and found "
            f"{listed(names) or 'nothing'}. Name yours with columns.label=NAME or, with a column for each "
            "labeller, with a pattern such as 'columns.label=rater*'."
        )
    raise UserError(
        f"{path} does not say what was compared: found {listed(names)}. Give both features_a and "
        "features_b, item_a and item_b, response_a and response_b, "
        "observations_a and observations_b, or start_a and start_b; or `pair`, "
        "for queries. Name your own columns as in columns.item_a=NAME."
    )


def _read(
    path: Path, source: Source, roles: Roles, layout: str, config: RewardConfig
) -> Preferences | TextPairs:
    if layout in ("chosen", "response"):
        return _texts(path, source, roles, layout, config)
    if layout == "loser":
        if roles["label"][1:]:
            raise UserError(f"{path}: columns.label matches {listed(roles['label'])}. Name the winner's.")
        winners, losers = (source.words(roles[role][0]) for role in ("label", "loser"))
        return ItemPairs(losers, winners, np.ones(len(winners)), users_of(path, source, roles))
    if layout == "item":
        first, second = (source.words(roles[f"item_{side}"][0]) for side in "ab")
        votes = votes_of(path, source, roles, config.labels, (first, second))
        return ItemPairs(first[votes.rows], second[votes.rows], votes.labels, votes.users)
    votes = votes_of(path, source, roles, config.labels)
    # A slice copies nothing, and features may be large.
    rows = votes.rows if roles["label"][1:] else slice(None)
    if layout == "features":
        parts = ([source.vectors(name) for name in roles[f"features_{side}"]] for side in "ab")
        first, second = (part[0] if len(part) == 1 else np.concatenate(part, 1) for part in parts)
        return FeaturePairs(first[rows], second[rows], votes.labels, votes.users)
    labels, users = votes.labels, votes.users
    if layout == "start":
        if config.dataset is None:
            raise UserError(f"{path} points into a dataset of trajectories. Name it with dataset=PATH.")
        # The units here are the labels, so how the trajectories are cut is no part of the guarantee.
        data = load_trajectories(
            config.dataset, LENIENT, encoding=config.encoding, date_format=config.date_format
        )
        segments = indexed_segments(source, roles, data, config.segment_length).take(rows)
        public = public_segments(data, config.segment_length) if config.segments_public else None
        return SegmentPairs(segments, labels, users, {"source": "dataset"}, public, data)
    segments = inline_segments(source, roles).take(rows)
    # The settings and the schema decide the provenance, which is published. No record may change it.
    origin = config.queries or (path if "provenance" in source.names and path.suffix == ".npz" else None)
    if origin is None:
        return SegmentPairs(segments, labels, users)
    if not drawn_from(segments, queries := read_queries(Path(origin).expanduser())):
        raise UserError(f"Some segments in {path} are not among those of {origin}. Leave out `queries`.")
    return SegmentPairs(segments, labels, users, queries.provenance, queries.segments)


def _texts(path: Path, source: Source, roles: Roles, layout: str, config: RewardConfig) -> TextPairs:
    sides = ("rejected", "chosen") if layout == "chosen" else ("response_a", "response_b")
    texts = {r: [*map(parsed_cell, source.values(roles[r][0]))] for r in ("prompt", *sides) if r in roles}
    if layout == "chosen":
        count = len(texts["chosen"])
        votes = Votes(np.arange(count), np.ones(count), users_of(path, source, roles))
    else:
        votes = votes_of(path, source, roles, config.labels)
    texts = {role: [column[row] for row in votes.rows] for role, column in texts.items()}
    return text_pairs(
        texts.get("prompt"), texts[sides[0]], texts[sides[1]], votes.labels, votes.users, str(path)
    )
