"""What the benchmark needs of a task."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, Protocol

Keys = dict[str, Any]
"""Keys of `pdmbrl train`, nested as in a config file."""


class Predictor(Protocol):
    def predict(self, observation: Any, state: Any = None) -> tuple[Any, Any]: ...


class Task(ABC):
    epsilons: tuple[float, ...] = (3.0,)
    """Where it is run, unless the command names other values."""
    description: str = ""

    @abstractmethod
    def write(self, folder: Path, seed: int) -> Keys:
        """Write a log into `folder`, and give the keys that describe it, `dataset` among them."""

    @abstractmethod
    def true_return(self, policy: Predictor) -> float:
        """The mean return of an episode."""

    @abstractmethod
    def references(self) -> tuple[float, float]:
        """The returns that score 0 and 1: the logged behaviour's, and a strong policy's."""
