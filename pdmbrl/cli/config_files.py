"""`config=NAME`: settings from a YAML file, composed by Hydra."""

import difflib
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast

from hydra import compose, initialize_config_dir
from omegaconf import DictConfig, OmegaConf

from pdmbrl.cli.hydra_arguments import sweeper_parameters
from pdmbrl.cli.references import check_references
from pdmbrl.cli.settings import Settings, flatten, parse_arguments
from pdmbrl.cli.yaml_source import limit_hydra
from pdmbrl.common.errors import UserError

_PACKAGE = Path(__file__).resolve().parents[1]
# Inside the package in a wheel, beside it in a checkout.
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
_LONGEST_CAUSE = 1000


def shipped_names() -> list[str]:
    return sorted(path.relative_to(SHIPPED).with_suffix("").as_posix() for path in SHIPPED.rglob("*.yaml"))


def find_config(name: str) -> Path:
    for path in (Path(os.path.expanduser(name)), SHIPPED / f"{name}.yaml"):  # noqa: PTH111
        if os.path.isfile(path):  # noqa: PTH113  Unlike Path's, these two raise nothing for an odd name.
            if path.suffix != ".yaml":
                raise UserError(f"Hydra reads only files that end in .yaml. Rename {path}.")
            return path.absolute()
    close = difflib.get_close_matches(name, shipped_names(), cutoff=0.5) or shipped_names()
    raise UserError(f"No config named '{name}'. Give a YAML file, or a name such as: {', '.join(close)}.")


@contextmanager
def composed(path: Path | None, overrides: list[str]) -> Iterator[DictConfig]:
    """The file's content with Hydra's own settings under `hydra`. Hydra stays initialised inside."""
    folder = str(path.parent if path else _PACKAGE)
    limit_hydra()
    with initialize_config_dir(folder, version_base="1.3", job_name="pdmbrl"):
        try:
            config = compose(path.name if path else None, overrides, return_hydra_config=True)
        except UserError:
            raise
        except Exception as error:  # On a malformed file, Hydra raises errors of every kind.
            if "Could not find 'hydra/launcher/submitit_" in str(error) and not find_spec("submitit"):
                raise UserError("The submitit launchers need: pip install hydra-submitit-launcher") from error
            raise UserError(f"Cannot compose {path or 'the Hydra settings'}: {_cause(error)}") from error
        if config.hydra.callbacks:
            raise UserError("`hydra.callbacks` would run the code that it names. Leave it out.")
        yield config


def _cause(error: Exception) -> str:
    """Hydra's message, then that of the error behind it, which often holds the reason."""
    message = str(error).split("Config search path")[0].strip() or type(error).__name__
    reason = str(error.__cause__ or "").partition("\n")[0]
    return (message if reason in message else f"{message} ({reason})")[:_LONGEST_CAUSE]


@dataclass(frozen=True)
class ConfigFile:
    settings: Settings = field(default_factory=dict)
    grids: list[Settings] = field(default_factory=list)
    """One for each line of its `sweep` list."""
    parameters: Settings = field(default_factory=dict)
    """Its `hydra.sweeper.params`, which every grid shares."""
    multirun: bool = False
    """Whether it sets `hydra.mode: MULTIRUN`."""


def read_config(path: Path) -> ConfigFile:
    with composed(path, []) as config:
        content = cast(dict[str, Any], OmegaConf.to_container(config, resolve=False, enum_to_str=True))
    check_references(flatten(content))
    hydra = content.pop("hydra")
    lines = content.pop("sweep", [])
    if not isinstance(lines, list) or not all(isinstance(line, str) for line in lines):
        raise UserError(f"`sweep` in {path} must be a list of lines such as '- method=bc seed=0,1,2'.")
    try:
        words = [shlex.split(line) for line in lines]
    except ValueError as error:
        raise UserError(f"A line of `sweep` in {path} cannot be read: {error}. Check its quotes.") from error
    parameters = sweeper_parameters(hydra["sweeper"].get("params") or {})
    grids = [parse_arguments(line) for line in words]
    return ConfigFile(flatten(content), grids, parameters, hydra["mode"] == "MULTIRUN")
