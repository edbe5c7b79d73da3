"""Who won, as files spell it."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pdmbrl.common.console import warn
from pdmbrl.common.errors import UserError
from pdmbrl.data.preferences.pairs import TIE
from pdmbrl.data.preferences.sources import Source
from pdmbrl.data.roles import normalise

_SIDE = r"((model|item|response|segment|option)_)?"
_WORDS = {
    0.0: re.compile(rf"{_SIDE}a|left|first|false"),
    1.0: re.compile(rf"{_SIDE}b|right|second|true"),
    TIE: re.compile(r"tie(_.*)?|tied|draw|equal|same|both|both_?bad|neither"),
}
_NUMBERS = {0.0: 0.0, 1.0: 1.0, 0.5: TIE, -1.0: TIE}


def read_labels(
    source: Source,
    name: str,
    spellings: Sequence[str] | None = None,
    items: tuple[NDArray[np.str_], NDArray[np.str_]] | None = None,
) -> NDArray[np.float64]:
    """[pairs] of 0, 1 and 0.5. `spellings` stand for a, b and a tie. A winner may be named as in `items`."""
    words = source.words(name, missing=True)
    distinct, places = np.unique(words, return_inverse=True)
    keys = [_key(word) for word in distinct.tolist()]
    if spellings is not None:
        if len(spellings) not in (2, 3):
            raise UserError("labels lists your words for a, for b and maybe for a tie, as in labels=[1,2,0].")
        own = dict(zip((_key(str(word)) for word in spellings), (0.0, 1.0, TIE), strict=False))
        labels = np.array([own.get(key, np.nan) for key in keys])[places]
    else:
        labels = np.array([_usual(key) for key in keys])[places]
        if items is not None:
            labels = _with_names(source, name, words, labels, items)
        if -1.0 in keys:
            _check_minus_one(source, name, keys, places)
    if np.isnan(labels).any():
        index = int(np.isnan(labels).argmax())
        found = f"holds {str(words[index])[:40]!r}" if words[index] else "is empty"
        remedy = "Write 0 or a, 1 or b, and 0.5 or tie, or give your own words as labels=[A,B,TIE]"
        raise source.error(name, index, f"{found}, which is not a label. {remedy}")
    return np.asarray(labels, dtype=np.float64)


def _key(word: str) -> float | str:
    try:
        return float(word.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return normalise(word)


def _usual(key: float | str) -> float:
    if isinstance(key, float):
        return _NUMBERS.get(key, np.nan)
    return next((label for label, pattern in _WORDS.items() if pattern.fullmatch(key)), np.nan)


def _with_names(
    source: Source,
    name: str,
    words: NDArray[np.str_],
    coded: NDArray[np.float64],
    items: tuple[NDArray[np.str_], NDArray[np.str_]],
) -> NDArray[np.float64]:
    """Items may be called a, b, 0 or 1. Then the column must read one way only."""
    is_a, is_b = (words == side for side in items)
    named = np.select([is_a & is_b, is_a, is_b, coded == TIE], [TIE, 0.0, 1.0, TIE], np.nan)
    if np.isnan(named).any() != np.isnan(coded).any():
        return coded if np.isnan(named).any() else named
    if (clash := np.abs(named - coded) == 1).any():
        remedy = "Rename the items or, if it is a side, give the words for the sides as labels=[A,B,TIE]"
        raise source.error(name, int(clash.argmax()), f"could name an item or a side. {remedy}")
    return np.where(np.isnan(named), coded, named)


def _check_minus_one(source: Source, name: str, keys: list[float | str], places: NDArray[np.int64]) -> None:
    remedy = "Set labels=[-1,1,0] if it means that a won, or labels=[0,1,-1] if it is a tie"
    if 0.0 not in keys:
        raise source.error(
            name, int((places == keys.index(-1.0)).argmax()), f"holds -1, and no row holds 0. {remedy}"
        )
    warn(f"A label of -1 is read as a tie. {remedy}.")
