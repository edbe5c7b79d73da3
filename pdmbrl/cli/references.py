"""`${key}` in a setting: the value of another key."""

import re
from collections.abc import Mapping
from typing import Any

from pdmbrl.common.errors import UserError
from pdmbrl.config.limits import MAX_VALUE_LENGTH, MAX_YAML_NESTING

_REFERENCE = re.compile(r"\\?\$\{([\w.]+)\}")


class References:
    """Fills in references among `values`, but for those after a backslash.

    Anything else in braces may be part of a path, and stays.
    """

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values
        self._filled: dict[str, str] = {}
        self._room = MAX_VALUE_LENGTH

    def filled(self, name: str, chain: tuple[str, ...] = ()) -> str:
        """The value of `name` as text. `chain` holds the keys that are waiting for it."""
        if name in chain:
            raise UserError(f"`{name}` refers to itself: {' -> '.join([*chain, name])}. Write its value out.")
        if len(chain) > MAX_YAML_NESTING:
            raise UserError(
                f"The references in `{chain[0]}` are nested past the limit of {MAX_YAML_NESTING} levels. "
                "Write its value out."
            )
        if name not in self._filled:
            text = str(self._values[name])
            self._filled[name] = _REFERENCE.sub(lambda match: self._value(match, (*chain, name)), text)
        return self._filled[name]

    def _value(self, reference: re.Match[str], chain: tuple[str, ...]) -> str:
        if reference[0].startswith("\\"):
            return reference[0][1:]
        text = self.filled(reference[1], chain) if reference[1] in self._values else reference[0]
        self._room -= len(text)
        if self._room < 0:
            raise UserError(
                f"The references in `{chain[0]}` grow past the limit of {MAX_VALUE_LENGTH:,} characters. "
                "Write its value out."
            )
        return text


def check_references(values: Mapping[str, Any]) -> None:
    """Refuse references that loop or blow up."""
    references = References(values)
    for name in values:
        references.filled(name)
