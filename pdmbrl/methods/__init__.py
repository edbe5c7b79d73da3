"""The training methods. `method=NAME` is the `METHOD` of the module NAME here."""

import importlib

from pdmbrl.methods.method import Method


def method_named(name: str) -> Method:
    method: Method = importlib.import_module(f"{__name__}.{name}").METHOD
    return method
