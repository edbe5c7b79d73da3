"""Settings as the `key=value` words that the command line reads back as the same settings."""

import glob
import re
from collections.abc import Iterator, Mapping

from pdmbrl.common.text import one_line, without_references

_WORD = re.compile(r"(?!(?i:null|true|false|inf|nan)$)[A-Za-z_][A-Za-z0-9_.*+-]*")
_NUMBER = re.compile(r"0|-?[1-9][0-9]*|-?[0-9]+\.[0-9]+")


def overrides(settings: Mapping[str, object]) -> Iterator[str]:
    """One word for each setting that is not None, and for each entry of a mapping."""
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from overrides({f"{key}.{_in_key(name)}": entry for name, entry in value.items()})
        elif value is not None:
            yield f"{key}={without_references(_spelt(value))}"


def _in_key(name: str) -> str:
    """A pattern that matches the column, if a key cannot hold its name."""
    if "=" not in name and one_line(name) == name:
        return name
    return "".join(
        "*" if letter == "=" or one_line(letter) != letter else letter for letter in glob.escape(name)
    )


def _spelt(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_item, value))}]"
    if isinstance(value, str):
        return _quoted(value) if re.match(r"""(?is)\s*null\s*$|\s*\[.*['"]|['"]|$""", value) else value
    return str(value).removesuffix(".0")


def _item(value: object) -> str:
    if not isinstance(value, str):
        return _spelt(value)
    is_number = _NUMBER.fullmatch(value) and ("." not in value or str(float(value)) == value)
    return value if is_number or _WORD.fullmatch(value) else _quoted(value)


def _quoted(text: str) -> str:
    """Hydra takes backslashes as they are, but for those before a quote."""
    return '"' + re.sub(r'(\\*)("|\Z)', lambda found: 2 * found[1] + (found[2] and '\\"'), text) + '"'
