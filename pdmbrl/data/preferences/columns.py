"""What each column of a preference file stands for."""

import re
from collections.abc import Collection

from pdmbrl.common.errors import UserError
from pdmbrl.data.roles import Candidates, Vocabulary, natural_key, normalise, refuse_twins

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
_ROLES = (*_SINGLE, *(f"{stem}_{side}" for stem in _SIDED for side in _SIDES))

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


def _usual_role(name: str) -> tuple[str, str] | None:
    """(role, suffix) for a name that needs no mapping: `a_3` gives ("features_a", "3")."""
    word = normalise(name)
    if word in _ROLE_OF:
        return _ROLE_OF[word], ""
    match = _ONE_FEATURE.fullmatch(word)
    return (f"features_{match[1]}", match[2] or match[3]) if match else None


def layout_of(roles: Collection[str], items_listed: bool = False) -> str | None:
    """What was compared, as the role or the stem that says so. None if the roles do not make a comparison."""
    if "chosen" in roles and "rejected" in roles:
        return "chosen"
    if "label" not in roles:
        return None
    if "pair" in roles and "queries" in roles:
        return "pair"
    # A file may hold both texts and their writers' names. Listing `items` asks for the names.
    named = ("item", "response") if items_listed else ("response", "item")
    for stem in ("features", "observations", "segment", "start", *named):
        if f"{stem}_a" in roles and f"{stem}_b" in roles:
            return stem
    return next((role for role in ("loser", "pair") if role in roles), None)


def _arrange(source: str, candidates: Candidates, kind: str) -> Roles:
    """Features go by their names, so that the two sides agree."""
    for role, group in candidates.items():
        refuse_twins(source, role, group, kind)
    first, second = (dict(candidates.get(f"features_{side}", [])) for side in "ab")
    if first and second and (unmatched := first.keys() ^ second.keys()):
        lone = (first | second)[min(unmatched)]
        raise UserError(f"{source}: {lone!r} has no twin on the other side. Add it, or remove it.")
    return {
        role: [name for _, name in sorted(group, key=lambda found: (natural_key(found[0]), found))]
        for role, group in candidates.items()
    }


def _guarded(filled: Collection[str]) -> dict[str, str]:
    """In a file that lacks labels, an `annotator1` is likelier to hold them than to name users."""
    wanted = "user" not in filled and layout_of(filled) is not None
    return dict.fromkeys(_SINGLE["user"].split(), "user") if wanted else {}


PREFERENCES = Vocabulary(
    roles=_ROLES,
    vectors=("features_a", "features_b", "label"),
    usual_role=_usual_role,
    arrange=_arrange,
    guarded=_guarded,
    complete=lambda roles: layout_of(roles) is not None,
    required={},
    exact_case=True,
)
