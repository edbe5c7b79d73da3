"""Importing the modules that a user names, and no others by accident."""

import importlib
import importlib.util
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType


def import_named(module: str) -> ModuleType:
    """Import a module that the user named. If it is not installed, it may be in the working folder.

    That folder then stays on the path, behind everything else, so that the module finds its neighbours.
    """
    package, here = module.partition(".")[0], str(Path.cwd())
    if not package:
        raise ImportError(f"`{module}` is not the name of a module")
    if (
        package not in sys.modules
        and importlib.util.find_spec(package) is None
        and PathFinder.find_spec(package, [here]) is not None
    ):
        sys.path.append(here)
    return importlib.import_module(module)
