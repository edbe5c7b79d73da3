"""The YAML file of `train`, as the settings of another command that reads the same data."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from pdmbrl.cli.command import Command
from pdmbrl.cli.config_files import ConfigFile
from pdmbrl.cli.keys import Key, keys_of
from pdmbrl.cli.references import References
from pdmbrl.cli.settings import Settings, annotation_of
from pdmbrl.common.errors import UserError
from pdmbrl.config.train import TrainConfig


def borrowed_by(command: Command[Any], file: ConfigFile, given: Settings) -> ConfigFile:
    """`file` without what only `train` takes, and without a sweep over that.

    A key that neither command takes stays, to be refused. `given` holds the command line's settings.
    """
    if command.from_train_file is None:
        return file
    own, trains = keys_of(command.config_class), keys_of(TrainConfig)
    swept = {*file.parameters, *(name for grid in file.grids for name in grid)}
    names = {*file.settings, *swept}
    unused = {name for name in names if _takes(trains, name) and not _takes(own, name)}
    unused |= names & {"privacy.noise_multiplier"}
    settings = {name: value for name, value in file.settings.items() if name not in unused}
    if unused:  # A reference may lead to one of them.
        references = References({name: key.default for name, key in trains.items()} | file.settings | given)
        for name in (name for name, value in settings.items() if isinstance(value, str) and "${" in value):
            settings[name] = references.filled(name).replace("${", r"\${")
    settings = command.from_train_file(settings, given, bool(unused))
    return ConfigFile(settings) if swept & unused else replace(file, settings=settings)


def _takes(keys: dict[str, Key], name: str) -> bool:
    with suppress(UserError):
        annotation_of(name, keys)
        return True
    return False
