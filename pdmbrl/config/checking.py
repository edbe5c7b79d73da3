"""Settings are checked and converted by pydantic, against the annotations of their fields.

This module turns its findings into one message that names the key.
"""

import dataclasses
import os
import reprlib
import typing
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal

import pydantic
from pydantic.fields import FieldInfo

from pdmbrl.common.errors import UserError

_KEY_OF_FIELD = {"from_run": "from"}  # A Python keyword cannot name a field.
_TYPE_NAMES = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    Path: "a path",
}
_OUT_OF_RANGE = ("greater_than", "less_than", "finite_number", "too_short", "value_error")
_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 120


class Checked:
    """The base of every config dataclass: making one converts its values, or raises `UserError`."""

    _prefix = ""
    """What a group's keys start with, such as `model.`."""

    def __post_init__(self) -> None:
        annotations = annotations_of(type(self))
        for field in dataclasses.fields(typing.cast(Any, self)):
            if (value := getattr(self, field.name)) is not field.default:
                key = self._prefix + key_name(field.name)
                object.__setattr__(self, field.name, convert(key, value, annotations[field.name]))
        self._check_together()

    def _check_together(self) -> None:
        """Refuse values that are each valid, but not side by side."""

    @classmethod
    def require(cls, config: object) -> None:
        """Raise `UserError` unless `config` is of this class."""
        if not isinstance(config, cls):
            raise UserError(
                f"The settings must be a {cls.__name__}, not {shown(config)}. "
                f"Make them with pdmbrl.{cls.__name__}(KEY=VALUE, ...)."
            )


def key_name(field: str) -> str:
    return _KEY_OF_FIELD.get(field, field)


annotations_of: Callable[[type], dict[str, Any]] = cache(partial(typing.get_type_hints, include_extras=True))
"""The annotations of a dataclass's fields, with their constraints."""


def alternatives(annotation: Any) -> tuple[Any, ...]:
    """The members of a union, or the one type, without their constraints."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        return alternatives(arguments[0])
    if origin in (typing.Union, UnionType):
        return tuple(option for argument in arguments for option in alternatives(argument))
    return (annotation,)


def is_group(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Checked)


def convert(key: str, value: Any, annotation: Any) -> Any:
    """`value` as an instance of `annotation`, within its constraints."""
    if is_group(annotation):
        return _group(key, value, annotation)
    if isinstance(value, Path) and Path in alternatives(annotation):
        return value
    try:
        return _adapter(annotation).validate_python(value := _builtin(value))
    except pydantic.ValidationError as error:
        raise UserError(_explanation(key, value, annotation, error)) from None


def shown(value: Any) -> str:
    """`value` for a message, cut short if it is long."""
    try:
        return _SHORT.repr(value)
    except ValueError:  # Python does not print an integer of thousands of digits.
        return "a very large number"


@cache
def _adapter(annotation: Any) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(annotation)


def _builtin(value: Any) -> Any:
    """Paths, arrays, tensors and NumPy's scalars as Python's own types."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(type(value), "tolist") else value


def _group(key: str, value: Any, group: type) -> Any:
    """A mapping, or another group with the same keys, stands for the group."""
    if isinstance(value, group):
        return value
    if isinstance(value, Checked):
        value = {name: setting for name, setting in vars(value).items() if setting is not None}
    if not isinstance(value, Mapping):
        raise UserError(f"`{key}` must be a {group.__name__} or a dict of its keys, not {shown(value)}.")
    names = [field.name for field in dataclasses.fields(group)]
    if unknown := [name for name in value if name not in names]:
        raise UserError(f"Unknown key `{key}.{unknown[0]}`. The keys of `{key}` are: {', '.join(names)}.")
    return group(**value)


def _explanation(key: str, value: Any, annotation: Any, error: pydantic.ValidationError) -> str:
    for fault in error.errors():
        if fault["type"] == "too_long":
            return f"{key} has too many items: the limit is {fault['ctx']['max_length']:,}. Give fewer."
        if fault["type"] == "literal_error" and isinstance(value, str) and value:
            return f"{key}={value[:120]} is not known. Use {describe(annotation)}."
        if fault["type"].startswith(_OUT_OF_RANGE) and (rule := next(_rules(annotation), None)):
            excess = " That is too large." if fault["type"].startswith("less") and "limit" in rule else ""
            return f"{key} must be {rule}, but is {shown(value)}.{excess}"
    return f"`{key}` must be {describe(annotation)}, not {shown(value)}."


def _rules(annotation: Any) -> Iterator[str]:
    """The constraints within `annotation`, in words."""
    for part in typing.get_args(annotation):
        if isinstance(part, FieldInfo) and part.description:
            yield part.description
        yield from _rules(part)


def describe(annotation: Any) -> str:
    """The type in words, such as "a whole number"."""
    options = [option for option in alternatives(annotation) if option is not NoneType]
    if len(options) > 1:
        return " or ".join(map(describe, options))
    origin, arguments = typing.get_origin(options[0]), typing.get_args(options[0])
    if origin is Literal:
        return "one of " + ", ".join(map(str, arguments))
    if origin in (list, tuple):
        count = f" of {len(arguments)}" if origin is tuple and ... not in arguments else ""
        return f"a list{count} in brackets, each item {describe(arguments[0])}"
    return "a mapping such as {name:value}" if origin is dict else _TYPE_NAMES.get(options[0], "a value")
