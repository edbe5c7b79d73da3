from pathlib import Path

import pytest

from tests.promises.observing import copy_stored


@pytest.fixture
def stored(tmp_path: Path, monkeypatch: pytest.MonkeyPatch, pdmbrl_home: Path) -> Path:
    """Work in a copy of what the first release stored, with its ledgers in place of `pdmbrl_home`."""
    copy = copy_stored(tmp_path / "v1")
    monkeypatch.chdir(copy)
    monkeypatch.setenv("PDMBRL_HOME", str(copy / "home"))
    return copy
