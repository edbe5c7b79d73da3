"""The training methods. `method=NAME` is the `METHOD` of the module NAME here."""

import copy
import importlib

from pdmbrl.methods.method import Method

EDITION = 3
"""Of the recipes. A run saves it, and resumes with the recipes that it began with."""


def method_named(name: str, edition: int | None = None) -> Method:
    """With today's recipes, or those of an earlier `edition`."""
    method: Method = importlib.import_module(f"{__name__}.{name}").METHOD
    if (edition or EDITION) == 1:
        method = copy.copy(importlib.import_module(f"{__name__}.first_edition").METHODS.get(name, method))
        method.edition = 1
    elif edition and edition < EDITION:
        method = copy.copy(method)
        method.edition = edition
    return method
