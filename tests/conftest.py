"""Every test gets its own ledger, and torch one thread, so that tests can run side by side."""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest
import torch

from tests.browsers import browser, context  # noqa: F401  (They are fixtures.)

os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def _session_home(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """Keeps fixtures of wider scope than a test out of the user's real ledger."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PDMBRL_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(autouse=True)
def pdmbrl_home(tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch) -> Path:
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("PDMBRL_HOME", str(home))
    return home


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory: pytest.TempPathFactory, _session_home: None) -> Path:
    """A finished private run on Pendulum, with an anchored policy. Tests must not change it."""
    from tests.tiny_runs import train_tiny

    return train_tiny(tmp_path_factory.mktemp("tiny") / "run", "policy.anchor=1", "policy.choice=learned").out
