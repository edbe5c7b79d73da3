"""Differentially private model-based reinforcement learning from logged trajectories.

The public API is the list of imports in `__init__.pyi`, which type checkers and editors read too. Each name
is imported on first use, so that the command line's help does not wait for torch.
"""

from pdmbrl.common import safe_path  # noqa: F401  (It must come before any other import.)

# isort: split
import ast
import importlib
from importlib.resources import files
from typing import Any

_MODULES = {
    alias.name: statement.module
    for statement in ast.parse(files(__name__).joinpath("__init__.pyi").read_bytes()).body
    if isinstance(statement, ast.ImportFrom)
    for alias in statement.names
}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'pdmbrl' has no attribute '{name}'")
    return getattr(importlib.import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
