import dataclasses
import importlib
import inspect
import pkgutil
import typing

import pytest

import pdmbrl
from pdmbrl.cli.registry import SUMMARIES, load_command

FUNCTIONS = {
    "reward": "learn_reward",
    "queries": "make_queries",
    "export": "export_policy",
    "ledger": "read_ledger",
}


def test_no_submodule_shadows_a_public_name():
    for module in pkgutil.walk_packages(pdmbrl.__path__, "pdmbrl."):
        importlib.import_module(module.name)
    for name in pdmbrl.__all__:
        public = getattr(pdmbrl, name)
        assert public.__name__ == name
        assert callable(public)
    assert not hasattr(pdmbrl, "nothing")


def test_every_public_name_has_a_docstring():
    docstrings = {name: getattr(pdmbrl, name).__doc__ for name in pdmbrl.__all__}
    # A dataclass without one is given its signature.
    assert [name for name, text in docstrings.items() if not text or text.startswith(f"{name}(")] == []


@pytest.mark.parametrize("command", SUMMARIES)
def test_every_command_has_a_function_with_public_types(command):
    function, config = getattr(pdmbrl, FUNCTIONS.get(command, command)), load_command(command).config_class
    assert inspect.signature(function).parameters["config"].annotation is config
    assert getattr(pdmbrl, config.__name__) is config
    result = inspect.signature(function).return_annotation
    assert typing.get_origin(result) is list or dataclasses.is_dataclass(getattr(pdmbrl, result.__name__))
    with pytest.raises(pdmbrl.UserError, match=config.__name__):
        function({"out": "somewhere"})
