import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from pdmbrl.cli.main import main


@pytest.fixture
def cli(
    capsys: pytest.CaptureFixture[str], tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> Callable[..., Any]:
    """Runs a command line in an empty working folder, and returns its JSON."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments: str) -> Any:
        status = main([*arguments, "json=true"])
        printed = capsys.readouterr()
        assert status == 0, printed.err
        return json.loads(printed.out)

    return run


@pytest.fixture
def cli_error(capsys: pytest.CaptureFixture[str], cli: Callable[..., Any]) -> Callable[..., str]:
    """Runs a command line that must fail, and returns its one message."""

    def run(*arguments: str) -> str:
        assert main(arguments) == 2
        printed = capsys.readouterr()
        assert printed.out == ""
        assert printed.err.count("Error: ") == 1
        return printed.err

    return run
