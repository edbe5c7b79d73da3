"""The keys of a command, read from its config dataclass."""

import ast
import dataclasses
import inspect
import textwrap
import typing
from dataclasses import MISSING, dataclass
from typing import Any

from pdmbrl.config.checking import alternatives, annotations_of, key_name


@dataclass(frozen=True)
class Key:
    annotation: Any
    default: Any
    """`dataclasses.MISSING` for a required key."""
    owner: type
    field: str


def default_of(field: dataclasses.Field[Any], parent_default: Any) -> Any:
    if dataclasses.is_dataclass(parent_default):
        return getattr(parent_default, field.name)
    return field.default if field.default_factory is MISSING else field.default_factory()


def group_class(annotation: Any) -> type | None:
    return next(
        (t for t in alternatives(annotation) if isinstance(t, type) and dataclasses.is_dataclass(t)), None
    )


def keys_of(config_class: type, prefix: str = "", default: Any = MISSING) -> dict[str, Key]:
    """Every settable key by its dotted name, in the order of the fields."""
    annotations = annotations_of(config_class)
    keys: dict[str, Key] = {}
    for field in dataclasses.fields(config_class):
        name, annotation = prefix + key_name(field.name), annotations[field.name]
        if (group := group_class(annotation)) is not None:
            keys |= keys_of(group, f"{name}.", default_of(field, default))
        elif field.init:
            keys[name] = Key(annotation, default_of(field, default), config_class, field.name)
    return keys


def meaning(key: Key) -> str:
    """The docstring under the key's field, or else the comments above and beside it."""
    for owner in filter(dataclasses.is_dataclass, key.owner.__mro__):
        source = textwrap.dedent(inspect.getsource(typing.cast(type, owner)))
        body = typing.cast(ast.ClassDef, ast.parse(source).body[0]).body
        for node, following in zip(body, [*body[1:], None], strict=True):
            if isinstance(node, ast.AnnAssign) and ast.unparse(node.target) == key.field:
                if isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant):
                    return " ".join(str(following.value.value).split())
                if comments := _comments(source.splitlines(), node):
                    return comments
    return ""


def _comments(lines: list[str], node: ast.stmt) -> str:
    parts = [lines[(node.end_lineno or node.lineno) - 1][node.end_col_offset :]]
    for line in reversed(lines[: node.lineno - 1]):
        if not line.lstrip().startswith("#"):
            break
        parts.insert(0, line)
    return " ".join(part.strip(" #:") for part in parts).strip()
