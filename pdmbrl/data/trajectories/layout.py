"""What the user's keys settle about a log: the names of its fields, and what its rows stand for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pdmbrl.common.errors import UserError
from pdmbrl.data.roles import (
    ABSENT,
    ColumnMapping,
    Roles,
    assign_roles,
    listed,
    matching,
    patterns_of,
    role_of_key,
    usual_role,
)
from pdmbrl.data.tables.reading import READING_KEYS, Reading
from pdmbrl.data.trajectories.gaps import parse_interval

_COUNTS = ("episode_length", "envs")
_CHOICES = {
    "ends": ("marks", "breaks"),
    "axes": ("episodes_steps", "steps_envs", "envs_steps"),
    "after_end": ("drop", "keep", "new"),
    "reset_rows": ("drop", "keep"),
    "first_row": ("step", "dummy", "dummy_reward"),
    "last_row": ("step", "observation"),
    "final_obs": ("keep", "drop"),
    "order": ("rows", "step"),
}
LAYOUT_KEYS = (*_COUNTS, *_CHOICES, "valid")
# These say what observations mean, and so apply to data in any form.
SCHEMA_KEYS = ("categorical", "external", "action_mask")


@dataclass(frozen=True)
class Layout:
    """The keys under `columns`, checked. `docs/episodes.md` describes each; None leaves it open."""

    columns: ColumnMapping = field(default_factory=dict)
    reading: Reading = field(default_factory=Reading)
    episode_length: int | None = None
    envs: int | None = None
    ends: str | None = None
    axes: str | None = None
    after_end: str | None = None
    reset_rows: str | None = None
    first_row: str | None = None
    last_row: str | None = None
    final_obs: str | None = None
    order: str | None = None
    valid: str | None = None
    interval: float | None = None
    categorical: str | Sequence[str] = ()
    external: str | Sequence[str] = ()
    action_mask: str | Sequence[str] = ()
    measures: tuple[str, ...] = ()
    """These and `group` are no keys: a command asks for them, and they change nothing else that is read."""
    group: str | None = None

    @classmethod
    def of(cls, columns: Mapping[str, Any] | None, reading: Reading) -> "Layout":
        if not isinstance(columns, Mapping | None):
            raise UserError(f"columns is a {type(columns).__name__}. Give a mapping from roles to names.")
        texts = {str(key): _text(key, value) for key, value in (columns or {}).items() if value is not None}
        settled = {key: _setting(key, texts.pop(key)) for key in LAYOUT_KEYS if key in texts}
        settled |= {key: texts.pop(key) for key in SCHEMA_KEYS if key in texts}
        reading = reading.with_keys({key: texts.pop(key) for key in READING_KEYS if key in texts})
        if "interval" in texts:
            settled["interval"] = parse_interval(str(texts.pop("interval")))
        if "time" in texts and "step" not in texts:
            texts["step"] = texts.pop("time")
        return cls(texts, reading, **settled)

    def keys_given(self) -> list[str]:
        return [*self.columns, *(key for key in LAYOUT_KEYS if getattr(self, key) is not None)]

    def names_role(self, role: str) -> bool:
        """Whether a key fills `role`, or leaves it unfilled."""
        return role in map(role_of_key, self.columns)

    def settles_rows(self) -> bool:
        return any(key in LAYOUT_KEYS for key in self.keys_given() if key != "final_obs")

    def flags_among(self, names: Sequence[str]) -> list[str]:
        """Those that `columns.action_mask` names."""
        patterns = [pattern for pattern in patterns_of(self.action_mask, names) if pattern != ABSENT]
        found = (matching(names, pattern) or matching(names, f"infos/{pattern}") for pattern in patterns)
        return list(dict.fromkeys(name for own in found for name in own))

    def roles(self, source: str, names: Sequence[str], kind: str) -> Roles:
        """The role of each of `names`, with the mask that `columns.valid` names under the role `valid`."""
        assign = partial(assign_roles, source, mapping=self.columns, kind=kind, lenient=self.reading.lenient)
        # By its name alone, `action_mask_0` would be an action.
        flags = [name for name in self.flags_among(names) if (usual_role(name) or ("",))[0] == "action"]
        names = [name for name in names if name not in flags]
        if self.valid in (None, ABSENT):
            return assign(names)
        if self.valid not in names:
            raise UserError(
                f"{source} has no {kind} {self.valid!r}. Set columns.valid among {listed(names)}."
            )
        roles = assign([name for name in names if name != self.valid])
        return Roles(roles.names | {"valid": [self.valid]}, roles.unused)


def _text(key: str, value: object) -> str | list[str]:
    if isinstance(value, list | tuple):
        return [str(part) for part in value]
    if isinstance(value, Mapping | set):
        raise UserError(f"columns.{key} is a {type(value).__name__}. Give a name, or a list of names.")
    return str(value)


def _setting(key: str, value: str | list[str]) -> Any:
    text = value if isinstance(value, str) else ",".join(value)
    if key in _COUNTS:
        if not text.isdecimal() or len(text) > 15 or int(text) < 1:
            raise UserError(f"columns.{key} is {text}. Set it to a positive whole number.")
        return int(text)
    if key not in _CHOICES:
        return text
    if (word := text.strip().casefold()) not in _CHOICES[key]:
        raise UserError(f"columns.{key} is {text!r}. Set it to one of {listed(_CHOICES[key])}.")
    return word
