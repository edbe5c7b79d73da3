"""Labels of the pairs that `queries` drew, gathered from every file that labellers saved."""

import math
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pdmbrl.common.errors import UserError
from pdmbrl.config.reward import RewardConfig
from pdmbrl.data.owner_spellings import plain_spelling, refuse_two_spellings
from pdmbrl.data.preferences.columns import Roles
from pdmbrl.data.preferences.labels import labels_in, user_name, votes_of
from pdmbrl.data.preferences.pairs import SegmentPairs
from pdmbrl.data.preferences.query_file import Queries
from pdmbrl.data.preferences.segments import find_queries, whole_numbers
from pdmbrl.data.preferences.sources import Source, open_source
from pdmbrl.data.tables.reading import Reading

_LABEL_SUFFIXES = (".jsonl", ".json", ".csv", ".tsv", ".parquet")
_COMPARISON_METHODS = ("dp_sgd", "dp_iht")
_TIME = "chosen_at"


class _Answer(NamedTuple):
    """A row of a label file. `label` is NaN where it was undone, and `time` 0 where the file gives none."""

    user: str
    pair: int
    label: float
    time: float
    is_from_page: bool


def label_files(folder: Path) -> list[Path]:
    """The oldest first, which matters only for labels that do not say when they were chosen."""
    files = [
        file for file in folder.iterdir() if file.suffix.lower() in _LABEL_SUFFIXES and file.name[0] != "."
    ]
    if not files:
        raise UserError(
            f"{folder} holds no label files. Put those that the labelling page saved there, or name a file."
        )
    return sorted(files, key=lambda file: (file.stat().st_mtime, file.name))


def query_labels(files: list[Path], config: RewardConfig) -> SegmentPairs:
    """A labeller may save more than once, so of their choices on one pair the latest counts.

    Files that name no user may be by different people, and all count.
    """
    queries = find_queries(files[0], config.queries)
    if queries is None:
        raise UserError(
            f"Cannot find the queries that {files[0]} labels. Name their folder with queries=PATH."
        )
    versions: dict[tuple[str, int], dict[tuple[float, int], list[float]]] = defaultdict(
        lambda: defaultdict(list)
    )
    spellings: dict[str, set[str]] = defaultdict(set)
    typed = []
    for place, file in enumerate(files):
        for answer in _answers(file, queries, config):
            user = plain_spelling(answer.user)
            spellings[user].add(answer.user)
            typed += [] if answer.is_from_page else [answer.user]
            versions[user, answer.pair][answer.time, place].append(answer.label)
    # The page tells its labellers that letter case does not matter. Nobody promised that of another tool's
    # ids.
    refuse_two_spellings(str(files[0].parent), typed)
    rows = sorted(
        (
            (min(spellings[user]), pair, label)
            for (user, pair), own in versions.items()
            for label in _counted(user, pair, own, files, config)
        ),
        key=lambda row: row[:2],
    )
    if not rows:
        raise UserError(f"{files[0]} holds no labels. Give at least one labelled pair.")
    table = np.array(rows, dtype=object)
    users, pairs, labels = table[:, 0], table[:, 1].astype(np.int64), table[:, 2].astype(np.float64)
    named = users != ""
    if named.any() and not named.all():
        raise UserError(
            f"Some label files in {files[0].parent} name their users and some do not. Add a `user` to all."
        )
    segments = queries.segments
    return SegmentPairs(
        segments.take(pairs), labels, users if named.all() else None, queries.provenance, segments
    )


def _counted(
    user: str,
    pair: int,
    versions: dict[tuple[float, int], list[float]],
    files: list[Path],
    config: RewardConfig,
) -> list[float]:
    """The labels that stand, of those that each time and file holds."""
    counted: list[float] = []
    for (_, place), given in sorted(versions.items()):
        newer = [label for label in given if not math.isnan(label)]
        # One added row would take others out, which is more than these methods' noise hides.
        if user and config.method in _COMPARISON_METHODS and Counter(counted) - Counter(newer):
            raise UserError(
                f"{files[place]} changes the label that {user!r} gave pair {pair} in an older file, and "
                "method="
                f"{config.method} does not protect a change. Remove the older file, or protect whole "
                "users with method=user_adaptive."
            )
        counted = newer if user else counted + newer
    return counted


def _answers(file: Path, queries: Queries, config: RewardConfig) -> list[_Answer]:
    with open_source(file, config.columns, Reading(config.encoding)) as (source, found):
        roles = found.names
        if "pair" not in roles or "label" not in roles:
            raise UserError(
                f"{file} has no `pair` and `label`, so it does not label queries. Move it out of the folder."
            )
        if "queries" in roles and (other := source.words(roles["queries"][0]) != queries.name).any():
            problem = "names other queries than those found. Give their folder as queries=PATH"
            raise source.error(roles["queries"][0], int(other.argmax()), problem)
        pairs = whole_numbers(source, roles["pair"][0], 0, len(queries.segments) - 1, "the number of a pair")
        if "queries" in roles and "user" in source.names and "user" not in roles:
            raise UserError(
                f"{file} is from the labelling page, whose saves repeat each other. Without their user, "
                "a label "
                "would count once for each. Leave out columns.user."
            )
        if {"queries", "user"} <= roles.keys() and len(roles["label"]) == 1:
            return _page_answers(source, roles, pairs.tolist(), config)
        votes = votes_of(file, source, roles, config.labels)
    users = [""] * len(pairs) if votes.users is None else votes.users.tolist()
    rows = zip(users, pairs[votes.rows].tolist(), votes.labels.tolist(), strict=True)
    return [_Answer(*row, 0.0, False) for row in rows]


def _page_answers(source: Source, roles: Roles, pairs: list[int], config: RewardConfig) -> list[_Answer]:
    """The page asks for a name, so even one such as NA is a name."""
    users, has_times = source.words(roles["user"][0], missing=True), _TIME in source.names
    if (empty := users == "").any():
        raise source.error(roles["user"][0], int(empty.argmax()), "is empty. Fill it in")
    names = (user_name(name) for name in users.tolist())
    labels = labels_in(source, roles["label"][0], config.labels, None, sparse=has_times).tolist()
    times = source.vectors(_TIME)[:, 0].tolist() if has_times else [0.0] * len(pairs)
    return [_Answer(*row, True) for row in zip(names, pairs, labels, times, strict=True)]
