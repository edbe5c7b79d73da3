"""What the text of one cell says: a name, a number, yes or no, or nothing. No other cell has a say."""

import math
import re
import unicodedata

import numpy as np

from pdmbrl.common.text import printable

BLANKS = " \t\r\n\0\u00a0\u202f\u2009\u200b\ufeff\x1a"
TRUE_WORDS = ("true", "t", "yes", "y", "on", "wahr", "vrai", "verdadero", "ja", "oui")
FALSE_WORDS = ("false", "f", "no", "n", "off", "falsch", "faux", "falso", "nein", "non")
# A single letter may as well be a name, such as F beside M.
YES_NO = {word: int(word in TRUE_WORDS) for word in (*TRUE_WORDS, *FALSE_WORDS) if len(word) > 1}
MISSING_WORDS = ("", "nan", "na", "n/a", "#n/a", "<na>", "null", "none", "-", "?")
# Among names, "none" and "-" are often a real choice.
MISSING_VALUES = frozenset(MISSING_WORDS) - {"none", "-"}
# float32 holds every whole number up to this.
LARGEST_EXACT = 2**24

_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]{1,3})?")
_DECIMAL = re.compile(r"([+-]?)(0|[1-9][0-9]*)(?:[.,]([0-9]+))?")
_GROUPED = [
    (re.compile(rf"[+-]?[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+({mark}[0-9]*)?"), re.compile(group))
    for group, mark in ((",", r"\."), (r"\.", ","), ("[ '\u2019]", "[.,]"))
]


def either_way(mark: str) -> str:
    """A pattern for numbers such as 1,234, in which `mark` may be decimal or group thousands."""
    return f"^[+\u2212\u2013-]?[1-9][0-9]{{0,2}}[{mark}][0-9]{{3}}$"


def is_ambiguous(text: str) -> bool:
    return re.match(either_way(","), text) is not None


def text_of(value: object) -> str:
    """A cell of any type as text, which is empty for None and NaN."""
    if isinstance(value, float | np.floating):
        number = float(value)
        # A float32's 0.1 is 0.10000000149011612 once it is widened.
        if abs(number) <= LARGEST_EXACT and float(np.float32(number)) == number:
            number = float(str(np.float32(number)))
        return "" if math.isnan(number) else str(number)
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    return "" if value is None else str(value).strip(BLANKS)


def folded(text: str) -> str:
    """Without letter case and spare blanks."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def shown(value: object) -> str:
    """A value on one line, with the same `spelling`."""
    return printable(re.sub(r"[\t-\r\x1c-\x1f\x85\u2028\u2029]", " ", text_of(value)))


def spelling(value: object) -> str:
    """The same for all ways to write one value: `1`, `1.0`, `1,0` and `True` all give "1".

    Other zeros and exponents stay, since `250.1` and `250.10`, or `2E1` and `20`, may be different codes.
    """
    text = printable(folded(text_of(value)))
    if text in ("true", "false"):
        return str(YES_NO[text])
    if not (match := _DECIMAL.fullmatch(text)) or is_ambiguous(text):
        return text
    sign, whole, fraction = match.groups()
    digits = whole if fraction in (None, "0") else f"{whole}.{fraction}"
    return f"-{digits}" if sign == "-" and digits != "0" else digits


def plain_number(text: str) -> str | None:
    """`folded` text as `float` takes it, if it is surely one number: `1.234,5` gives "1234.5"."""
    if is_ambiguous(text):
        return None
    text = text.replace("\u2212", "-").replace("\u2013", "-")
    if _NUMBER.fullmatch(text):
        return text
    for grouped, group in _GROUPED:
        text = group.sub("", text) if grouped.fullmatch(text) else text
    text = text.replace(",", ".")
    return text if _NUMBER.fullmatch(text) else None


def measurement(value: object) -> float | None:
    """What a cell holds in a column of numbers: NaN if it is missing, and None if it is no number."""
    text = folded(text_of(value))
    if text in MISSING_WORDS:
        return math.nan
    if text in YES_NO:
        return float(YES_NO[text])
    return None if (plain := plain_number(text)) is None else float(plain)


def canonical(value: object) -> float | str:
    """A cell whichever way its column is declared: its `measurement` in float32, or else its spelling."""
    if (number := measurement(value)) is None:
        return spelling(value)
    with np.errstate(over="ignore"):
        return float(np.float32(number))


def unpadded(texts: list[str]) -> list[str]:
    """`0.50` as `0.5`, if all are decimals and stay apart, so that text gives the values that floats do."""
    if not all(re.fullmatch(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?", text) for text in texts):
        return texts
    short = [text.rstrip("0").removesuffix(".") if "." in text else text for text in texts]
    return short if len(set(short)) == len(texts) else texts
