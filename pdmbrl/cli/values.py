"""One value in Hydra's override syntax, turned into the type that its key declares."""

import enum
import math
import typing
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from types import NoneType
from typing import Any, Literal

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException

from pdmbrl.cli.schema import alternatives
from pdmbrl.common.errors import UserError

_TYPE_NAMES = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    Path: "a path",
    NoneType: "null",
}


class Typed(str):
    """A value as it was typed on the command line, not yet parsed."""


def convert(name: str, value: Any, annotation: Any) -> Any:
    candidates = [value]
    if isinstance(value, Typed):
        candidates = _readings(str(value))
    for candidate in candidates:
        with suppress(ValueError):
            return _cast(candidate, annotation)
    is_sweep = isinstance(value, Typed) and len(sweep_values(value, annotation)) > 1
    remedy = " To run once for each of several values, add -m." if is_sweep else ""
    raise UserError(f"`{name}` must be {describe(annotation)}, not '{value}'.{remedy}")


def sweep_values(text: str, annotation: Any) -> list[str]:
    """The values that `1,3,8` or `range(3)` stands for, or the text alone if it is no sweep."""
    takes_text = {str, Path} & set(alternatives(annotation))
    if takes_text and not text.startswith(("'", '"', "[", "{", "choice(", "range(")):
        with suppress(OSError):
            if Path(text).exists():
                return [text]
        return text.split(",")
    override = _parse(text)
    if override is not None and override.is_discrete_sweep():
        return list(override.sweep_string_iterator())
    return [text]


def describe(annotation: Any) -> str:
    options = alternatives(annotation)
    if len(options) > 1:
        return " or ".join(describe(option) for option in options if option is not NoneType)
    origin = typing.get_origin(annotation)
    if origin is Literal:
        return "one of " + ", ".join(map(str, typing.get_args(annotation)))
    if origin in (list, tuple, Sequence):
        return f"a list in brackets, each item {describe(typing.get_args(annotation)[0])}"
    if origin in (dict, Mapping):
        return "a mapping such as {name:value}"
    if isinstance(annotation, enum.EnumType):
        return "one of " + ", ".join(str(member.value) for member in typing.cast(Any, annotation))
    return _TYPE_NAMES.get(annotation, "a value")


@lru_cache(maxsize=1024)  # A sweep parses the same values for every job.
def _parse(text: str) -> Override | None:
    try:
        return OverridesParser.create().parse_override(f"key={text}")
    except HydraException:
        return None


def _readings(text: str) -> list[Any]:
    """What Hydra makes of the text, then the text itself, so that a path needs no escaping."""
    override = _parse(text)
    if override is None or override.is_sweep_override():
        quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
        return [text[1:-1] if quoted else text]
    parsed = override.value()
    if not isinstance(parsed, str):
        return [parsed, text]
    return [parsed if text.startswith(("'", '"')) else text]


def _cast(value: Any, annotation: Any) -> Any:
    """`value` as an instance of `annotation`, or ValueError."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if len(options := alternatives(annotation)) > 1:
        for option in options:
            with suppress(ValueError):
                return _cast(value, option)
    elif annotation is Any or (origin is Literal and value in arguments):
        return value
    elif origin in (list, tuple, Sequence) and isinstance(value, list | tuple):
        types = arguments if origin is tuple and ... not in arguments else arguments[:1] * len(value)
        items = [_cast(_as_item(item, kind), kind) for item, kind in zip(value, types, strict=True)]
        return items if origin is list else tuple(items)
    elif origin in (dict, Mapping) and isinstance(value, Mapping):
        return {str(key): _cast(_as_item(item, arguments[1]), arguments[1]) for key, item in value.items()}
    elif isinstance(annotation, enum.EnumType):
        return typing.cast(Any, annotation)(value)
    elif annotation in (int, float) and type(value) in (int, float, str):
        return _number(value, annotation)
    elif annotation in (str, Path) and isinstance(value, str) and value:
        return annotation(value)
    elif annotation in (bool, NoneType) and isinstance(value, annotation):
        return value
    raise ValueError(value)


def _as_item(item: Any, annotation: Any) -> Any:
    """Inside a list or mapping Hydra has already parsed `7`, which may be a name."""
    return str(item) if annotation is str and type(item) in (int, float) else item


def _number(value: float | str, annotation: type) -> float:
    if annotation is int and isinstance(value, int):
        return value
    number = float(value)
    if math.isnan(number) or (annotation is int and not number.is_integer()):
        raise ValueError(value)
    return int(number) if annotation is int else number
