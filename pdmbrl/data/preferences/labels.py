"""Who won, as files spell it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pdmbrl.common.console import warn
from pdmbrl.common.errors import UserError
from pdmbrl.data.owner_spellings import refuse_two_spellings
from pdmbrl.data.preferences.columns import Roles
from pdmbrl.data.preferences.pairs import TIE, Names
from pdmbrl.data.preferences.sources import Source
from pdmbrl.data.roles import listed, normalise
from pdmbrl.tasks.spelling import MISSING_WORDS

BY_NAME = "items"
"""`labels=[items]` says that a label is the name of the item that won."""

_SIDE = r"((model|item|response|segment|option)_)?"
_WORDS = {
    0.0: re.compile(rf"{_SIDE}a|left|first|false"),
    1.0: re.compile(rf"{_SIDE}b|right|second|true"),
    TIE: re.compile(r"tie(_.*)?|tied|draw|equal|same|both|both_?bad|neither"),
}
_NUMBERS = {0.0: 0.0, 1.0: 1.0, 0.5: TIE, -1.0: TIE}


@dataclass(frozen=True)
class Votes:
    """Each [comparisons]: the file's row that was judged, the label (0, 1 or 0.5), and who gave it."""

    rows: NDArray[np.int64]
    labels: NDArray[np.float64]
    users: Names | None


def read_votes(
    source: Source,
    names: Sequence[str],
    users: Names | None,
    spellings: Sequence[str] | None,
    items: tuple[Names, Names] | None = None,
) -> Votes:
    """From the label columns `names`. Where there are several, each is one user's, who may skip a row.

    `spellings` stand for a, b and a tie. A winner may also be named as in `items`.
    """
    table = np.stack([labels_in(source, name, spellings, items, len(names) > 1) for name in names], 1)
    rows, columns = np.nonzero(~np.isnan(table))
    return Votes(rows, table[rows, columns], np.array(names, dtype=object)[columns] if names[1:] else users)


def labels_in(
    source: Source,
    name: str,
    spellings: Sequence[str] | None,
    items: tuple[Names, Names] | None,
    sparse: bool,
) -> NDArray[np.float64]:
    """[rows], each from its own row's cells. If `sparse`, an empty cell gives NaN."""
    words = source.words(name, missing=True)
    distinct, places = np.unique(words, return_inverse=True)
    keys = [_key(word) for word in distinct.tolist()]
    by_name = items is not None and spellings is not None and list(spellings) == [BY_NAME]
    if spellings is None or by_name:
        labels = np.array([_usual(key) for key in keys])[places]
        if by_name:
            labels[labels != TIE] = np.nan
        named = np.full(len(words), np.nan) if items is None else _named(words, items)
        if not by_name and (clash := np.abs(named - labels) > 0).any():
            remedy = f"Set labels=[{BY_NAME}] for items, or list the sides' words, as in labels=[a,b,tie]"
            raise source.error(name, int(clash.argmax()), f"could name an item or a side. {remedy}")
        labels = np.where(np.isnan(named), labels, named)
        if -1.0 in keys and (minus := (places == keys.index(-1.0)) & np.isnan(named)).any():
            _check_minus_one(source, name, int(minus.argmax()), 0.0 in keys)
    elif len(spellings) in (2, 3):
        own = dict(zip((_key(str(word)) for word in spellings), (0.0, 1.0, TIE), strict=False))
        labels = np.array([own.get(key, np.nan) for key in keys])[places]
    else:
        raise UserError("labels lists your words for a, for b and maybe for a tie, as in labels=[1,2,0].")
    skipped = np.array([sparse and word.lower() in MISSING_WORDS for word in distinct.tolist()])[places]
    if (wrong := np.isnan(labels) & ~skipped).any():
        index = int(wrong.argmax())
        found = f"holds {words[index][:40]!r}" if words[index] else "is empty"
        remedy = "Write 0 or a, 1 or b, and 0.5 or tie, or give your own words as labels=[A,B,TIE]"
        raise source.error(name, index, f"{found}, which is not a label. {remedy}")
    return labels


def _key(word: str) -> float | str:
    try:
        return float(word.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return normalise(word)


def _usual(key: float | str) -> float:
    if isinstance(key, float):
        return _NUMBERS.get(key, np.nan)
    return next((label for label, pattern in _WORDS.items() if pattern.fullmatch(key)), np.nan)


def _named(words: Names, items: tuple[Names, Names]) -> NDArray[np.float64]:
    """[rows] labels where the word is one of its row's items, and NaN elsewhere."""
    is_a, is_b = (words == side for side in items)
    return np.select([is_a & is_b, is_a, is_b], [TIE, 0.0, 1.0], np.nan)


def _check_minus_one(source: Source, name: str, index: int, has_zero: bool) -> None:
    remedy = "Set labels=[-1,1,0] if it means that a won, or labels=[0,1,-1] if it is a tie"
    if not has_zero:
        raise source.error(name, index, f"holds -1, and no row holds 0. {remedy}")
    warn(f"A label of -1 is read as a tie. {remedy}.")


def votes_of(
    path: Path,
    source: Source,
    roles: Roles,
    spellings: list[str] | None,
    items: tuple[Names, Names] | None = None,
) -> Votes:
    if roles["label"][1:] and "user" in roles:
        raise UserError(
            f"{path}: each of {listed(roles['label'])} is one user's labels, but {roles['user'][0]!r} names "
            "users too. Name one column with columns.label, or set columns.user=none."
        )
    return read_votes(source, roles["label"], users_of(path, source, roles), spellings, items)


def user_name(written: str) -> str:
    """7 and 7.0 are one person, who must not become two units of privacy."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", written)


def users_of(path: Path, source: Source, roles: Roles) -> Names | None:
    if "user" not in roles:
        return None
    names, places = np.unique(source.words(roles["user"][0]), return_inverse=True)
    users = [user_name(name) for name in names.tolist()]
    refuse_two_spellings(str(path), users)
    return np.array(users, dtype=object)[places]
