"""What a command module provides.

`cli/NAME.py` defines `COMMAND = Command(NameConfig, run)`, and `cli/registry.py` lists NAME. The config is a
`Checked` dataclass from `pdmbrl.config`: its fields are the command's keys, a nested one gives dotted keys, a
field with no default is required, and the docstring under a field is its help.
`run` calls the command's public function and words its result. It imports that function inside its body, so
that `--help` stays quick. The frame adds `json` and `config`.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

Config = TypeVar("Config")


@dataclass(frozen=True)
class Outcome:
    fields: Mapping[str, Any]
    """The JSON object printed with `json=true`. Paths, NumPy values and infinities are converted."""
    text: str
    """What is printed otherwise."""


@dataclass(frozen=True)
class Command(Generic[Config]):
    config_class: type[Config]
    run: Callable[[Config], Outcome]
    examples: tuple[str, ...] = ()
    """Arguments to show in `--help`, without the leading `pdmbrl NAME`."""
    saved_settings: Callable[[Config], Mapping[str, Any]] | None = None
    """Nested settings that take the place of the defaults, such as those of a run being resumed."""
    check_given: Callable[[Config, Collection[str]], None] | None = None
    """Gets the keys that the user set, for checks that must tell a given default from one left out."""
    from_train_file: Callable[[dict[str, Any], Collection[str], bool], dict[str, Any]] | None = None
    """For a command that also takes the YAML file of `train`: the settings to use of those that it knows.
    It is told the keys on the command line, and whether the file had any that only `train` takes."""
    run_beside: Callable[[str, Collection[str], Config], Outcome] | None = None
    """In place of `run` where that file had such keys. It is told the file's name, and those keys."""
