"""The one way in for preferences: a path gives validated comparisons."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pdmbrl.common.console import note
from pdmbrl.common.errors import UserError
from pdmbrl.config.reward import RewardConfig
from pdmbrl.data.preferences.columns import Roles, assign_roles
from pdmbrl.data.preferences.labels import read_labels
from pdmbrl.data.preferences.pairs import FeaturePairs, ItemPairs, Preferences, SegmentPairs, TextPairs
from pdmbrl.data.preferences.query_file import Queries, read_queries
from pdmbrl.data.preferences.segments import (
    drawn_from,
    find_queries,
    indexed_segments,
    inline_segments,
    public_segments,
    whole_numbers,
)
from pdmbrl.data.preferences.sources import Source, open_source
from pdmbrl.data.preferences.texts import parsed_cell, text_pairs
from pdmbrl.data.roles import listed
from pdmbrl.data.spellings import refuse_two_spellings
from pdmbrl.data.trajectories.fingerprint import fingerprint
from pdmbrl.data.trajectories.load import load_trajectories

_LABEL_SUFFIXES = (".jsonl", ".json", ".csv", ".tsv", ".parquet")
_COMPARISON_METHODS = ("dp_sgd", "dp_iht")


def load_preferences(config: RewardConfig) -> Preferences | TextPairs:
    """Read `config.preferences`, with the help of the keys that describe it, such as `columns`."""
    if config.preferences is None:
        raise UserError("Say what to learn from. Add preferences=FILE (CSV, JSONL, Parquet or NPZ).")
    path = Path(config.preferences).expanduser()
    if path.is_dir():
        return _query_labels(_label_files(path), config)
    with open_source(path) as source:
        roles = assign_roles(str(path), source.names, config.columns)
        layout = _layout(path, source, roles, config)
        if layout != "pair":
            return _read(path, source, roles, layout, config)
    return _query_labels([path], config)


def _layout(path: Path, source: Source, roles: Roles, config: RewardConfig) -> str:
    if "chosen" in roles and "rejected" in roles:
        return "chosen"
    if "label" not in roles:
        raise UserError(
            f"{path} has no labels: expected 'label' or 'winner', or both 'chosen' and 'rejected', "
            f"and found {listed(source.names) or 'nothing'}. "
            "Name yours with columns.label=NAME."
        )
    if "pair" in roles and "queries" in roles:
        return "pair"
    # A file may hold both texts and their writers' names. Listing `items` asks for the names.
    named = ("item", "response") if config.items else ("response", "item")
    for stem in ("features", "observations", "segment", "start", *named):
        if f"{stem}_a" in roles and f"{stem}_b" in roles:
            return stem
    for role in ("loser", "pair"):
        if role in roles:
            return role
    raise UserError(
        f"{path} does not say what was compared: found {listed(source.names)}. Give both features_a and "
        "features_b, item_a and item_b, response_a and response_b, "
        "observations_a and observations_b, or start_a and start_b; or `pair`, "
        "for queries. Name your own columns as in columns.item_a=NAME."
    )


def _read(
    path: Path, source: Source, roles: Roles, layout: str, config: RewardConfig
) -> Preferences | TextPairs:
    users = _users(path, source, roles)
    used = {name for group in roles.values() for name in group}
    if users is None and (unused := [name for name in source.names if name not in used]):
        note(f"Not used: {listed(unused)}. If one says who labelled, set columns.user to it.")
    if layout in ("chosen", "response"):
        sides = ("rejected", "chosen") if layout == "chosen" else ("response_a", "response_b")
        texts = {r: [*map(parsed_cell, source.values(roles[r][0]))] for r in ("prompt", *sides) if r in roles}
        won = (
            np.ones(len(texts["chosen"]))
            if layout == "chosen"
            else read_labels(source, roles["label"][0], config.labels)
        )
        return text_pairs(texts.get("prompt"), texts[sides[0]], texts[sides[1]], won, users, str(path))
    label = roles["label"][0]
    if layout == "loser":
        winners = source.words(label)
        return ItemPairs(source.words(roles["loser"][0]), winners, np.ones(len(winners)), users)
    if layout == "item":
        items = source.words(roles["item_a"][0]), source.words(roles["item_b"][0])
        return ItemPairs(*items, read_labels(source, label, config.labels, items), users)
    labels = read_labels(source, label, config.labels)
    if layout == "features":
        parts = ([source.vectors(name) for name in roles[f"features_{side}"]] for side in "ab")
        first, second = (part[0] if len(part) == 1 else np.concatenate(part, 1) for part in parts)
        return FeaturePairs(first, second, labels, users)
    if layout == "start":
        if config.dataset is None:
            raise UserError(f"{path} points into a dataset of trajectories. Name it with dataset=PATH.")
        data = load_trajectories(config.dataset)
        segments = indexed_segments(source, roles, data, config.segment_length)
        public = public_segments(data, config.segment_length) if config.segments_public else None
        return SegmentPairs(segments, labels, users, {"source": "dataset"}, public, fingerprint(data))
    segments = inline_segments(source, roles)
    # The settings and the schema decide the provenance, which is published. No record may change it.
    origin = config.queries or (path if "provenance" in source.names and path.suffix == ".npz" else None)
    if origin is None:
        return SegmentPairs(segments, labels, users)
    if not drawn_from(segments, queries := read_queries(Path(origin).expanduser())):
        raise UserError(f"Some segments in {path} are not among those of {origin}. Leave out `queries`.")
    return SegmentPairs(segments, labels, users, queries.provenance, queries.segments)


def _users(path: Path, source: Source, roles: Roles) -> NDArray[np.str_] | None:
    """7 and 7.0 are one person, who must not become two units of privacy."""
    if "user" not in roles:
        return None
    names, places = np.unique(source.words(roles["user"][0]), return_inverse=True)
    users = [re.sub(r"^(-?\d+)[.,]0+$", r"\1", name) for name in names.tolist()]
    refuse_two_spellings(str(path), users)
    return np.array(users)[places]


def _label_files(folder: Path) -> list[Path]:
    files = [
        file for file in folder.iterdir() if file.suffix.lower() in _LABEL_SUFFIXES and file.name[0] != "."
    ]
    if not files:
        raise UserError(
            f"{folder} holds no label files. Put those that the labelling page saved there, or name a file."
        )
    return sorted(files, key=lambda file: (file.stat().st_mtime, file.name))


def _query_labels(files: list[Path], config: RewardConfig) -> SegmentPairs:
    """A labeller may save more than once, so of two files that share a user and a pair the newer counts.

    Files that name no user may be by different people, and all count.
    """
    queries = find_queries(files[0], config.queries)
    if queries is None:
        raise UserError(
            f"Cannot find the queries that {files[0]} labels. Name their folder with queries=PATH."
        )
    answers: dict[tuple[str, int], list[float]] = {}
    for file in files:
        for (user, pair), newer in _answers(file, queries, config).items():
            older = answers.get((user, pair), [])
            # One added row would take others out, which is more than these methods' noise hides.
            if user and config.method in _COMPARISON_METHODS and Counter(older) - Counter(newer):
                raise UserError(
                    f"{file} changes the label that {user!r} gave pair {pair} in an older file, and method="
                    f"{config.method} does not protect a change. Remove the older file, or protect whole "
                    "users with method=user_adaptive."
                )
            answers[user, pair] = newer if user else older + newer
    refuse_two_spellings(str(files[0].parent), (user for user, _ in answers))
    rows = [(user, pair, label) for (user, pair), labels in sorted(answers.items()) for label in labels]
    users, pairs, labels = (np.array(column) for column in zip(*rows, strict=True))
    named = users != ""
    if named.any() and not named.all():
        raise UserError(
            f"Some label files in {files[0].parent} name their users and some do not. Add a `user` to all."
        )
    return SegmentPairs(
        queries.segments.take(pairs),
        labels,
        users if named.all() else None,
        queries.provenance,
        queries.segments,
    )


def _answers(file: Path, queries: Queries, config: RewardConfig) -> dict[tuple[str, int], list[float]]:
    with open_source(file) as source:
        roles = assign_roles(str(file), source.names, config.columns)
        if "pair" not in roles or "label" not in roles:
            raise UserError(
                f"{file} has no `pair` and `label`, so it does not label queries. Move it out of the folder."
            )
        if "queries" in roles and (other := source.words(roles["queries"][0]) != queries.name).any():
            problem = "names other queries than those found. Give their folder as queries=PATH"
            raise source.error(roles["queries"][0], int(other.argmax()), problem)
        pairs = whole_numbers(source, roles["pair"][0], 0, len(queries.segments) - 1, "the number of a pair")
        labels = read_labels(source, roles["label"][0], config.labels)
        users = [""] * len(pairs) if (named := _users(file, source, roles)) is None else named.tolist()
    answers: dict[tuple[str, int], list[float]] = {}
    for user, pair, label in zip(users, pairs.tolist(), labels.tolist(), strict=True):
        answers.setdefault((user, pair), []).append(label)
    return answers
