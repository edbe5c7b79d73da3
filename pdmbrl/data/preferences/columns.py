"""What each column of a preference file stands for."""

import difflib
import fnmatch
import re
from collections.abc import Mapping, Sequence

from pdmbrl.common.errors import UserError
from pdmbrl.data.roles import ABSENT, listed, natural_key, normalise

Roles = dict[str, list[str]]

_PEOPLE = "user judge rater annotator labeller labeler worker voter participant reviewer evaluator owner"
_SINGLE = {
    "label": "label labels winner preference preferences preferred choice y",
    "user": " ".join(f"{p} {p}s {p}_id {p}_ids {p}id {p}_name {p}name" for p in _PEOPLE.split()),
    "loser": "loser",
    "prompt": "prompt",
    "chosen": "chosen",
    "rejected": "rejected",
    "pair": "pair",
    "queries": "queries",
    "length": "length segment_length",
}
# Each of these comes once for each side, as features_a and features_b do.
_SIDED = {
    "features": "features feature phi embedding",
    "item": "item items model name option player team candidate system",
    "observations": "observations observation obs states",
    "actions": "actions action act acts",
    "segment": "segment segments",
    "response": "response",
    "start": "start index",
    "end": "end",
    "length": "length",
    "episode": "episode",
}
_SIDES = {"a": "a 1 left first", "b": "b 2 right second"}
ROLES = (*_SINGLE, *(f"{stem}_{side}" for stem in _SIDED for side in _SIDES))

_ROLE_OF = {word: role for role, words in _SINGLE.items() for word in words.split()}
_ROLE_OF |= {
    spelling: f"{stem}_{side}"
    for stem, words in _SIDED.items()
    for word in words.split()
    for side, marks in _SIDES.items()
    for mark in marks.split()
    for spelling in (f"{word}_{mark}", f"{word}{mark}", f"{mark}_{word}", f"segment_{mark}_{word}")
    if stem != "features" or not mark.isdigit()  # feature_1 is one feature, and not a side
}
_ROLE_OF |= {"a": "item_a", "b": "item_b", "left": "item_a", "right": "item_b"}
_ONE_FEATURE = re.compile(r"(?:(?:features?|phi|embedding)_?)?([ab])(?:_(.+)|(\d+))")


def usual_role(name: str) -> tuple[str, str] | None:
    """(role, suffix) for a name that needs no mapping: `a_3` gives ("features_a", "3")."""
    word = normalise(name)
    if word in _ROLE_OF:
        return _ROLE_OF[word], ""
    match = _ONE_FEATURE.fullmatch(word)
    return (f"features_{match[1]}", match[2] or match[3]) if match else None


def is_known(name: str) -> bool:
    return usual_role(name) is not None


def assign_roles(source: str, names: Sequence[str], mapping: Mapping[str, object] | None) -> Roles:
    """The file's own names for each role that it fills. Only features may span several columns."""
    chosen = {role: _mapped(source, names, role, str(pattern)) for role, pattern in (mapping or {}).items()}
    taken = {name for group in chosen.values() for name in group}
    usual: dict[str, dict[str, str]] = {}
    for name in names:
        if (found := usual_role(name)) and name not in taken and found[0] not in chosen:
            role, suffix = found
            if (twin := usual.setdefault(role, {}).setdefault(suffix, name)) != name:
                raise UserError(
                    f"{source}: {twin!r} and {name!r} could each be the {role}. "
                    f"Choose with columns.{role}=NAME."
                )
    first, second = usual.get("features_a", {}), usual.get("features_b", {})
    if first and second and (unmatched := first.keys() ^ second.keys()):
        lone = (first | second)[min(unmatched)]
        raise UserError(f"{source}: {lone!r} has no twin on the other side. Add it, or remove it.")
    roles = chosen | {
        role: [group[key] for key in sorted(group, key=natural_key)] for role, group in usual.items()
    }
    if "user" not in roles:
        _refuse_misspelt_user(source, [name for name in names if name not in taken and not is_known(name)])
    return {role: group for role, group in roles.items() if group}


def _mapped(source: str, names: Sequence[str], role: str, patterns: str) -> list[str]:
    if role not in ROLES:
        raise UserError(f"columns.{role} is not a role. The roles are {', '.join(ROLES)}.")
    if patterns.casefold() == ABSENT:
        return []
    found: list[str] = []
    for pattern in [patterns] if patterns in names else map(str.strip, patterns.split(",")):
        matches = [pattern] if pattern in names else fnmatch.filter(names, pattern)
        matches = matches or [name for name in names if normalise(name) == normalise(pattern)]
        if not matches:
            raise UserError(
                f"{source} has no {pattern!r}, which columns.{role} names. Choose from {listed(names)}."
            )
        found += sorted(matches, key=natural_key)
    if len(found) > 1 and not role.startswith("features"):
        raise UserError(f"{source}: columns.{role} matches {listed(found)}. Name one column.")
    return found


def _refuse_misspelt_user(source: str, unused: Sequence[str]) -> None:
    """Skipping it in silence would protect single labels where the holder expects whole people."""
    words = _SINGLE["user"].split()
    for name in unused:
        word = normalise(name)
        if difflib.get_close_matches(word, words, cutoff=0.85) or sorted(word) in map(sorted, words):
            raise UserError(
                f"{source}: {name!r} looks like the column of users. Set columns.user={name} if it is, "
                f"or columns.user={ABSENT} if it is not."
            )
