"""The built-in learners. `policy.algorithm=NAME` is the `LEARNER` of the module NAME here."""

import importlib

from pdmbrl.policy.learner import Learner


def learner_named(name: str) -> Learner:
    learner: Learner = importlib.import_module(f"{__name__}.{name}").LEARNER()
    return learner


def built_in_name(learner: object) -> str | None:
    """The name of the built-in learner that `learner` is, or inherits from."""
    modules = (kind.__module__.rpartition(".") for kind in type(learner).__mro__)
    return next((name for package, _, name in modules if package == __name__), None)


def is_built_in(learner: object) -> bool:
    return type(learner).__module__.rpartition(".")[0] == __name__
