"""From `key=value` arguments to a command's config dataclass."""

import difflib
import typing
from collections.abc import Iterable, Mapping
from dataclasses import MISSING
from typing import Any

from pdmbrl.cli.command import Command, Config
from pdmbrl.cli.keys import Key, keys_of
from pdmbrl.cli.references import References
from pdmbrl.cli.values import Typed, convert, takes_text
from pdmbrl.common.errors import UserError
from pdmbrl.common.text import without_references
from pdmbrl.config.checking import alternatives, key_name

Settings = dict[str, Any]
"""Values by dotted key."""


def parse_arguments(arguments: Iterable[str]) -> Settings:
    settings: Settings = {}
    for argument in arguments:
        name, equals, text = argument.partition("=")
        if name.startswith("~"):
            settings[name[1:]] = None
        elif not equals or name.startswith("-") or not name:
            example = (
                f"{name.lstrip('-') or 'KEY'}={text or 'VALUE'}" if name.startswith("-") else "KEY=VALUE"
            )
            raise UserError(
                f"Cannot read '{argument}'. Write each setting as {example}; --help lists the keys."
            )
        else:
            settings[name.lstrip("+")] = Typed(text)
    return settings


def flatten(nested: Mapping[str, Any], prefix: str = "") -> Settings:
    settings: Settings = {}
    for field, value in nested.items():
        name = prefix + key_name(str(field))
        settings |= flatten(value, f"{name}.") if isinstance(value, Mapping) else {name: value}
    return settings


def build_config(command: Command[Config], settings: Settings) -> Config:
    """The command's config: the given settings, over any saved ones, over the defaults."""
    config = _instantiate(command.config_class, settings)
    if command.saved_settings is not None and (saved := command.saved_settings(config)):
        earlier = {k: without_references(v) if isinstance(v, str) else v for k, v in flatten(saved).items()}
        config = _instantiate(command.config_class, earlier | settings)
    if command.check_given is not None:
        command.check_given(config, settings.keys())
    return config


def annotation_of(name: str, keys: Mapping[str, Key]) -> Any:
    if name in keys:
        return keys[name].annotation
    if (parent := _mapping_key(name, keys)) is not None:
        return _value_annotation(keys[parent])
    if members := [key for key in keys if key.startswith(f"{name}.")]:
        raise UserError(f"`{name}` is a group of keys. Set one of: {', '.join(members)}.")
    candidates = [*keys, "json", "config"]
    last = name.rpartition(".")[2]
    close = [key for key in candidates if key.rpartition(".")[2] == last]
    close = close or difflib.get_close_matches(name, candidates, n=2)
    close = close or [key for key in candidates if difflib.get_close_matches(last, key.split(".")[-1:])]
    suggestion = f" Did you mean {' or '.join(f'`{key}`' for key in close[:3])}?" if close else ""
    raise UserError(f"Unknown key `{name}`.{suggestion} --help lists the keys.")


def _instantiate(config_class: type[Config], settings: Settings) -> Config:
    keys = keys_of(config_class)
    values: Settings = {}
    references = References({name: settings.get(name, key.default) for name, key in keys.items()} | settings)
    for name, given in settings.items():
        annotation = annotation_of(name, keys)
        if isinstance(given, str) and (filled := references.filled(name)) != given:
            given = type(given)(filled) if takes_text(annotation) else Typed(filled)
        if given is None and name not in keys:  # `~columns.obs` takes an entry out of its mapping.
            continue
        value = convert(name, given, annotation)
        if name in keys:
            values[name] = value
        else:
            parent = _mapping_key(name, keys) or ""
            if not values.get(parent):
                values[parent] = dict(keys[parent].default or {})
            values[parent][name.removeprefix(f"{parent}.")] = value
    if missing := [name for name, key in keys.items() if key.default is MISSING and name not in values]:
        raise UserError(f"A required key is missing. Add {' '.join(f'{name}=...' for name in missing)}")
    arguments: dict[str, Any] = {}
    for name, value in values.items():
        group, dot, _ = name.rpartition(".")
        (arguments.setdefault(group, {}) if dot else arguments)[keys[name].field] = value
    return config_class(**arguments)


def _mapping_key(name: str, keys: Mapping[str, Key]) -> str | None:
    """`columns`, for an entry such as `columns.reward`."""
    return next(
        (k for k in keys if name.startswith(f"{k}.") and _value_annotation(keys[k]) is not None), None
    )


def _value_annotation(key: Key) -> Any:
    mappings = (t for t in alternatives(key.annotation) if typing.get_origin(t) in (dict, Mapping))
    return next((typing.get_args(mapping)[1] for mapping in mappings), None)
