"""`config=NAME`: settings from a YAML file, composed by Hydra."""

import difflib
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast

from hydra import compose, initialize_config_dir
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from pdmbrl.cli.settings import Settings, flatten, parse_arguments
from pdmbrl.common.errors import UserError

_PACKAGE = Path(__file__).resolve().parents[1]
# Inside the package in a wheel, beside it in a checkout.
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def shipped_names() -> list[str]:
    return sorted(path.relative_to(SHIPPED).with_suffix("").as_posix() for path in SHIPPED.rglob("*.yaml"))


def find_config(name: str) -> Path:
    for path in (Path(name).expanduser(), SHIPPED / f"{name}.yaml"):
        if path.is_file():
            if path.suffix != ".yaml":
                raise UserError(f"Hydra reads only files that end in .yaml. Rename {path}.")
            return path.absolute()
    close = difflib.get_close_matches(name, shipped_names(), cutoff=0.5) or shipped_names()
    raise UserError(f"No config named '{name}'. Give a YAML file, or a name such as: {', '.join(close)}.")


@contextmanager
def composed(path: Path | None, overrides: list[str]) -> Iterator[DictConfig]:
    """The file's content with Hydra's own settings under `hydra`. Hydra stays initialised inside."""
    with initialize_config_dir(str(path.parent if path else _PACKAGE), version_base="1.3", job_name="pdmbrl"):
        try:
            config = compose(path.name if path else None, overrides, return_hydra_config=True)
        except (HydraException, OmegaConfBaseException, YAMLError, ValueError, OSError) as error:
            if "Could not find 'hydra/launcher/submitit_" in str(error) and not find_spec("submitit"):
                raise UserError("The submitit launchers need: pip install hydra-submitit-launcher") from error
            cause = str(error).split("Config search path")[0].strip()
            raise UserError(f"Cannot compose {path or 'the Hydra settings'}: {cause}") from error
        yield config


def read_config(path: Path) -> tuple[Settings, list[Settings]]:
    """The file's settings, and the grids of its `sweep` list (or of `hydra.sweeper.params`)."""
    with composed(path, []) as config:
        content = cast(dict[str, Any], OmegaConf.to_container(config, resolve=False))
    parameters = content.pop("hydra")["sweeper"].get("params") or {}
    lines = content.pop("sweep", [])
    if not isinstance(lines, list) or not all(isinstance(line, str) for line in lines):
        raise UserError(f"`sweep` in {path} must be a list of lines such as '- method=bc seed=0,1,2'.")
    common = [f"{name}={values}" for name, values in parameters.items()]
    grids = [parse_arguments([*common, *shlex.split(line)]) for line in lines or [""]]
    return flatten(content), grids if any(grids) else []
