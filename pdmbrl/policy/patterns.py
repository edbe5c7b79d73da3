"""A codec's spellings as regular expressions, for a graph that has no other way to ignore case and blanks.

Each letter lists all that fold to it, so no runtime needs a locale. They hold only syntax that RE2 takes.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from pdmbrl.tasks.codec import Codec
from pdmbrl.tasks.spelling import BLANKS, folded, is_ambiguous, plain_number, spelling

_LETTERS = 0x20000
_MOST_PADDING = 8
# RE2 gives each pattern a few megabytes.
_LONGEST_PATTERN = 10_000


def patterns_by_code(codec: Codec) -> dict[float, list[str]]:
    """For each listed value: what a cell may hold between its outer blanks."""
    found: dict[float, list[str]] = defaultdict(list)
    for text, code in codec.by_spelling.items():
        is_amount = not codec.literal and plain_number(text) is not None
        found[code] += [pattern_of(form) for form in _forms(text, is_amount)]
    return found


def any_of(patterns: Iterable[str]) -> list[str]:
    """Patterns for a whole cell, which share these among them."""
    blanks = _one_of(sorted({*BLANKS, *_sources()[" "]})) + "*"
    groups: list[list[str]] = []
    room = -1
    for pattern in patterns:
        if len(pattern) > room:
            groups.append([])
            room = _LONGEST_PATTERN
        groups[-1].append(pattern)
        room -= len(pattern)
    return [f"{blanks}(?:{'|'.join(group)}){blanks}" for group in groups]


def pattern_of(text: str) -> str:
    """Matches what folds to `text`."""
    parts, sources = list(map(_letter, text)), _sources()
    spans = [
        (sources[text[start:stop]][0], start, stop)
        for start in range(len(text))
        for stop in range(start + 2, min(start + 4, len(text)) + 1)
        if text[start:stop] in sources
    ]
    taken: set[int] = set()
    # One character may fold to several, as ß does. Of two that overlap, Unicode has the commoner first.
    for _, start, stop in sorted(spans):
        if taken.isdisjoint(range(start, stop)):
            taken.update(range(start, stop))
            either = f"(?:{_one_of(sources[text[start:stop]])}|{''.join(parts[start:stop])})"
            parts[start:stop] = [either] + [""] * (stop - start - 1)
    return "".join(parts)


def _forms(text: str, is_amount: bool) -> list[str]:
    """Folded texts that meet the value spelt `text`: by their spelling, or else by their amount."""
    forms = [text, *(word for word in ("true", "false") if spelling(word) == text)]
    if match := re.fullmatch(r"(-?)0*([0-9]+)(?:\.([0-9]*?)0*)?", text):
        sign, whole, fraction = match.groups("")
        tails = {fraction + "0" * zeros for zeros in range(_MOST_PADDING if is_amount else 2)}
        tails |= {text.partition(".")[2]}
        signs = [sign] if sign else ["", "+", "-"] if whole == "0" and not fraction else ["", "+"]
        near = [s + whole + (tail and mark + tail) for s in signs for mark in ".," for tail in sorted(tails)]
        forms += [form for form in near if not is_ambiguous(form) and (is_amount or spelling(form) == text)]
    return list(dict.fromkeys(forms))


@cache
def _letter(letter: str) -> str:
    whole = _one_of(_sources().get(letter, [letter]))
    if letter == " ":
        return f"{whole}+"
    pieces = unicodedata.normalize("NFD", letter)
    return whole if len(pieces) == 1 else f"(?:{whole}|{''.join(map(_letter, pieces))})"


def _one_of(letters: Iterable[str]) -> str:
    escaped = (f"\\x{ord(c):02x}" if c.isascii() and not c.isalnum() else c for c in letters)
    return f"[{''.join(escaped)}]"


@cache
def _sources() -> dict[str, list[str]]:
    """The characters that fold to each text, but for the alphabets of mathematics, which would triple it."""
    sources = defaultdict(list)
    for letter in map(chr, range(_LETTERS)):
        if (
            unicodedata.category(letter) not in ("Cs", "Cn", "Co")
            and not "\U0001d400" <= letter <= "\U0001d7ff"
        ):
            sources[folded(letter) or " "].append(letter)
    return dict(sources)
