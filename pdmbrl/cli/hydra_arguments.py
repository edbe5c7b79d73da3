"""The arguments that start with `hydra`: those of the sweeper, read here, and those of the launcher."""

from collections.abc import Mapping
from typing import Any

from hydra.core.override_parser.types import Sweep

from pdmbrl.cli.settings import Settings, flatten, parse_arguments
from pdmbrl.cli.values import parse, refuse_deep_brackets
from pdmbrl.common.errors import UserError

_PARAMETERS = "hydra.sweeper.params"


def is_for_hydra(argument: str) -> bool:
    return argument.lstrip("+~").startswith(("hydra.", "hydra/"))


def sweeper_parameters(parameters: Mapping[str, Any]) -> Settings:
    """The entries of `hydra.sweeper.params`, each as if it were typed on the command line."""
    entries = flatten(parameters)
    return parse_arguments(f"{name}={'null' if text is None else text}" for name, text in entries.items())


def split_hydra_arguments(
    arguments: list[str], parameters: Settings, multirun: bool
) -> tuple[list[str], Settings, bool]:
    """The launcher's arguments, and a file's sweeper `parameters` and mode as the others leave them."""
    launcher, parameters = [], dict(parameters)
    for argument in arguments:
        name, _, text = argument.lstrip("+~").partition("=")
        removes = argument.startswith("~")
        refuse_deep_brackets(f"`{name}`", text)
        if name == "hydra.mode" and text in ("RUN", "MULTIRUN"):
            multirun = multirun or text == "MULTIRUN"
        elif name == _PARAMETERS:
            parameters = {} if removes or text == "null" else parameters | _from_mapping(text)
        elif name.startswith(f"{_PARAMETERS}."):
            key = name.removeprefix(f"{_PARAMETERS}.")
            if removes:
                parameters.pop(key, None)
            else:
                parameters |= sweeper_parameters({key: _unquoted(text)})
        else:
            launcher.append(argument)
    return launcher, parameters, multirun


def _unquoted(text: str) -> str:
    """Hydra has a sweep quoted here, as in "1,2", since it would otherwise sweep over its own settings."""
    value = override.value() if text.startswith(("'", '"')) and (override := parse(text)) else None
    return value if isinstance(value, str) else text


def _from_mapping(text: str) -> Settings:
    entries = override.value() if (override := parse(text)) else None
    if not isinstance(entries, dict) or any(isinstance(value, Sweep) for value in flatten(entries).values()):
        raise UserError(
            f"{_PARAMETERS} must be a mapping with each sweep in quotes, such as {{seed:'0,1,2'}}. "
            "More simply, give -m seed=0,1,2."
        )
    return sweeper_parameters(entries)
