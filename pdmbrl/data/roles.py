"""What each array or column of a file stands for: the usual spellings, and the user's own mapping."""

import difflib
import fnmatch
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from pdmbrl.common.errors import UserError

ColumnMapping: TypeAlias = Mapping[str, str | Sequence[str]]

SPELLINGS = {
    "obs": "obs observation observations state states",
    "action": "action actions act acts",
    "reward": "reward rewards rew rews",
    "next_obs": "next_obs next_observation next_observations next_state next_states obs_next new_obs",
    "terminated": "terminated terminal terminals termination terminations terminateds is_terminal",
    "truncated": "truncated timeout timeouts truncation truncations truncateds time_out time_outs",
    "done": "done dones is_last",
    "start": "start episode_start episode_starts is_first",
    "episode": "episode episodes episode_id episode_ids episode_index trajectory trajectory_id traj_id",
    "step": "step steps step_id step_index timestep timesteps time_step",
    "user": "user users user_id user_ids userid owner owners owner_id owner_ids",
}
# Other libraries' names (RLlib, LeRobot, RLDS). They fill a role only where no spelling above does.
BORROWED_SPELLINGS = {
    "reward": "next_reward",
    "terminated": "next_terminated",
    "truncated": "next_truncated",
    "done": "next_done",
    "episode": "eps_id episode_metadata_episode_id",
    "step": "frame_index",
}
VECTOR_ROLES = ("obs", "action", "next_obs")
ABSENT = "none"

# A bare `start` is too common a column name to be read unasked.
_ROLE_OF = {word: role for role, words in SPELLINGS.items() for word in words.split() if word != "start"}
_BORROWED_ROLE_OF = {word: role for role, words in BORROWED_SPELLINGS.items() for word in words.split()}
# What those libraries log beside an observation or an action, under names that begin alike.
_BYSTANDERS = re.compile(r"action_(prob|logp|dist_inputs|is_pad)|actions_for_env|state_(in|out)(_\d+)?")
_PICTURES = re.compile(r"observation\.images?(\..+)?")
_STEMS = sorted((word for word, role in _ROLE_OF.items() if role in VECTOR_ROLES), key=len, reverse=True)


@dataclass(frozen=True)
class Roles:
    """The file's own names for each role that it fills, in order, and the names left over."""

    names: dict[str, list[str]]
    unused: list[str]

    def warnings(self) -> list[str]:
        if not self.unused:
            return []
        hint = "" if "user" in self.names else " If one says whose episode it is, set columns.user to it."
        return [f"Not used: {listed(self.unused)}.{hint}"]


def normalise(name: str) -> str:
    """`Next Obs[2]` and `nextObs.2` both give `next_obs_2`."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z]|ID)", "_", name)
    return re.sub(r"[\W_]+", "_", spaced.casefold()).strip("_")


def natural_key(text: str) -> list[str | int]:
    """A sort key that puts `obs_2` before `obs_10`."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]{1,18})", text))]


def listed(names: Sequence[str], most: int = 12) -> str:
    return ", ".join(map(repr, names[:most])) + (f" and {len(names) - most} more" if names[most:] else "")


def usual_role(name: str) -> tuple[str, str] | None:
    """(role, suffix) for a name that needs no mapping: `obs_3` gives ("obs", "3")."""
    word = normalise(re.sub(r"^steps[./]", "", name))  # RLDS nests its fields under `steps`
    if word in _ROLE_OF:
        return _ROLE_OF[word], ""
    if word in _BORROWED_ROLE_OF:
        return _BORROWED_ROLE_OF[word], ""
    if _PICTURES.fullmatch(name):
        return None
    for stem in _STEMS:
        if match := re.fullmatch(rf"{stem}(?:_(.+)|(\d+))", word):
            role, suffix = _ROLE_OF[stem], match[1] or match[2]
            if role == "obs" and suffix.endswith("_next"):
                return "next_obs", suffix.removesuffix("_next")
            return role, suffix
    return None


def role_of_key(key: str) -> str:
    """The role that a key of the mapping names, in any of its spellings."""
    role = key if key in SPELLINGS else _ROLE_OF.get(normalise(key))
    if role is None:
        raise UserError(f"columns.{key} is not a role. The roles are {', '.join(SPELLINGS)}.")
    return role


def is_known(name: str, mapping: ColumnMapping | None) -> bool:
    """Whether `name` would get a role, by its spelling or through the mapping."""
    patterns = [part for value in (mapping or {}).values() for part in _patterns(value, [name])]
    return usual_role(name) is not None or any(_matches(name, pattern) for pattern in patterns)


def assign_roles(source: str, names: Sequence[str], mapping: ColumnMapping | None, kind: str) -> Roles:
    """Give each role its names. `kind` is "column" or "array": only columns come as `obs_0`, `obs_1`, ..."""
    chosen = _from_mapping(source, names, mapping or {}, kind)
    taken = {name for group in chosen.values() for name in group}
    usual: dict[str, list[tuple[str, str]]] = {}
    for name in names:
        found = usual_role(name)
        if found and name not in taken and found[0] not in chosen and (kind == "column" or not found[1]):
            usual.setdefault(found[0], []).append((found[1], name))
    if "step" not in chosen and "step" not in usual and {"eps_id", "t"} <= set(names) - taken:
        usual["step"] = [("", "t")]  # Outside RLlib, a `t` may be anything.
    usual = {role: _foremost(group) for role, group in usual.items()}
    for role, group in usual.items():
        chosen[role] = _ordered(source, role, group, kind)
    if "obs" in usual and "next_obs" in usual:
        suffix_of, following = {name: suffix for suffix, name in usual["obs"]}, dict(usual["next_obs"])
        if set(following) == set(suffix_of.values()):
            chosen["next_obs"] = [following[suffix_of[name]] for name in chosen["obs"]]
    taken = {name for group in chosen.values() for name in group}
    unused = [name for name in names if name not in taken]
    _refuse_misspellings(source, unused, set(chosen), kind)
    for role, meaning in (("obs", "observations"), ("action", "actions")):
        if not chosen.get(role):
            expected = f"{role}_0, {role}_1, ..." if kind == "column" else repr(meaning)
            raise UserError(
                f"{source} has no {kind} for the {meaning}: expected {expected}, and found "
                f"{listed(names) or 'nothing'}. Name yours with columns.{role}=NAME."
            )
    return Roles({role: group for role, group in chosen.items() if group}, unused)


def _foremost(group: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Of one role's (suffix, name) candidates, those that do not give way to another."""
    words = [normalise(name) for _, name in group]
    whole = any(not suffix for suffix, _ in group)
    minor = [word in _BORROWED_ROLE_OF or (whole and _BYSTANDERS.fullmatch(word)) for word in words]
    return [found for found, is_minor in zip(group, minor, strict=True) if not is_minor] or group


def _from_mapping(
    source: str, names: Sequence[str], mapping: ColumnMapping, kind: str
) -> dict[str, list[str]]:
    chosen: dict[str, list[str]] = {}
    for key, value in mapping.items():
        role, patterns = role_of_key(key), _patterns(value, names)
        if [pattern.casefold() for pattern in patterns] == [ABSENT]:
            chosen[role] = []
            continue
        chosen[role] = [name for part in patterns for name in _matching(source, names, part, key, kind)]
        if role not in VECTOR_ROLES and len(chosen[role]) != 1:
            raise UserError(f"{source}: columns.{key} matches {listed(chosen[role])}. Name one {kind}.")
    return chosen


def _patterns(value: str | Sequence[str], names: Sequence[str]) -> list[str]:
    if not isinstance(value, str):
        return list(value)
    return [value] if value in names else [part.strip() for part in value.strip("[]").split(",")]


def _matches(name: str, pattern: str) -> bool:
    return fnmatch.fnmatchcase(name.casefold(), pattern.casefold()) or normalise(name) == normalise(pattern)


def _matching(source: str, names: Sequence[str], pattern: str, key: str, kind: str) -> list[str]:
    found = [pattern] if pattern in names else [name for name in names if _matches(name, pattern)]
    if not found:
        raise UserError(
            f"{source} has no {kind} {pattern!r}, which columns.{key} names. Choose from {listed(names)}."
        )
    return sorted(found, key=lambda name: natural_key(normalise(name)))


def _ordered(source: str, role: str, group: list[tuple[str, str]], kind: str) -> list[str]:
    """Numbered columns go by their number, and named ones follow in the file's order."""
    suffixes = [str(int(suffix)) if suffix.isdecimal() else suffix for suffix, _ in group]
    names = [name for _, name in group]
    if len(set(suffixes)) < len(group) or ("" in suffixes and len(group) > 1):
        twins = [name for name, s in zip(names, suffixes, strict=True) if suffixes.count(s) > 1] or names
        raise UserError(
            f"{source}: the {kind}s {listed(twins)} could each be the {role}. "
            f"Remove one, or choose with columns.{role}=NAME."
        )
    numbered = {int(suffix): name for suffix, name in group if suffix.isdecimal()}
    first = min([1, *numbered])
    for number in range(first, first + len(numbered)):
        if number not in numbered:
            raise UserError(
                f"{source}: the {kind} {role}_{number} is missing among {listed(names)}. "
                f"Add it, or list the ones to use with columns.{role}=NAMES."
            )
    return [numbered[n] for n in sorted(numbered)] + [
        name for suffix, name in group if not suffix.isdecimal()
    ]


def _refuse_misspellings(source: str, unused: Sequence[str], filled: set[str], kind: str) -> None:
    """A misspelt `user` or `timeouts` must not be skipped in silence: it would change the privacy unit."""
    if filled & {"terminated", "truncated", "episode"}:
        filled = filled | {"done", "start"}
    wanted = [word for word, role in _ROLE_OF.items() if role not in filled]
    for name in unused:
        word = normalise(name)
        candidates = [other for other in wanted if abs(len(other) - len(word)) <= 2]
        similar = difflib.get_close_matches(word, candidates, n=1, cutoff=0.85)
        similar = similar or [
            other for other in candidates if (other[0], sorted(other)) == (word[:1], sorted(word))
        ]
        if similar:
            role = _ROLE_OF[similar[0]]
            remedy = "" if role in ("obs", "action") else f", or columns.{role}={ABSENT} if it is not"
            raise UserError(
                f"{source}: the {kind} {name!r} looks like a misspelling of {similar[0]!r}. "
                f"Rename it or set columns.{role}={name} if it is{remedy}."
            )
