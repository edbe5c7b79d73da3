"""The keys of a command, read from its config dataclass."""

import ast
import dataclasses
import inspect
import typing
from dataclasses import MISSING, dataclass
from itertools import pairwise
from typing import Any

from pdmbrl.config.checking import annotations_of, is_group, key_name


@dataclass(frozen=True)
class Key:
    annotation: Any
    default: Any
    """`dataclasses.MISSING` for a required key."""
    owner: type
    field: str


def keys_of(config_class: type, prefix: str = "") -> dict[str, Key]:
    """Every settable key by its dotted name, in the order of the fields."""
    keys: dict[str, Key] = {}
    for field in dataclasses.fields(config_class):
        name, annotation = prefix + key_name(field.name), annotations_of(config_class)[field.name]
        if is_group(annotation):
            keys |= keys_of(annotation, f"{name}.")
        else:
            default = field.default if field.default_factory is MISSING else field.default_factory()
            keys[name] = Key(annotation, default, config_class, field.name)
    return keys


def meaning(key: Key) -> str:
    """The docstring under the key's field. pydantic would give the `description` of its constraint."""
    for owner in key.owner.__mro__[:-1]:
        body = typing.cast(ast.ClassDef, ast.parse(inspect.getsource(owner)).body[0]).body
        for pair in pairwise(body):
            match pair:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))) if name == key.field:
                    return " ".join(text.split())
    return ""
