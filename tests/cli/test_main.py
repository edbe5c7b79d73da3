import os
import shlex
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from pdmbrl.cli.keys import keys_of, meaning
from pdmbrl.cli.main import main
from pdmbrl.cli.registry import SUMMARIES, load_command
from tests.tiny_runs import TINY

EVERY_HELP = """
import sys
from pdmbrl.cli.main import main
from pdmbrl.cli.registry import SUMMARIES
assert all(main([*command.split(), "--help"]) == 0 for command in ("", *SUMMARIES))
assert "torch" not in sys.modules
"""


def test_no_help_imports_torch() -> None:
    subprocess.run([sys.executable, "-c", EVERY_HELP], check=True, stdout=subprocess.DEVNULL)


def test_a_reader_that_leaves_early_gets_no_traceback() -> None:
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as stdout:
        done = subprocess.run([sys.executable, "-m", "pdmbrl"], stdout=stdout, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize("name", SUMMARIES)
def test_help_explains_every_key(name: str, capsys: pytest.CaptureFixture[str]) -> None:
    assert main([name, "--help"]) == 0
    shown = capsys.readouterr().out
    for label, key in keys_of(load_command(name).config_class).items():
        assert f"\n  {label}" in shown
        assert meaning(key), f"{label} has no docstring"


def test_a_mistake_through_python_m_has_no_traceback() -> None:
    done = subprocess.run(
        [sys.executable, "-m", "pdmbrl", "trian"], capture_output=True, text=True, check=False
    )
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("Error: Unknown command `trian`. Did you mean `train`?")
    assert len(done.stderr.splitlines()) == 1


def test_a_run_in_an_odd_folder_leaves_no_litter(cli: Callable[..., Any], tmp_path: Path) -> None:
    out = "mon essai (ε=8), n°1"
    trained = cli("train", *TINY, f"out={out}")
    assert trained["out"] == out
    assert 7.9 < trained["epsilon"] <= 8
    assert cli("evaluate", f"run={out}", "episodes=2")["episodes"] == 2
    assert [path.name for path in tmp_path.iterdir()] == [out]
    assert sorted(path.name for path in (tmp_path / out).iterdir()) == ["release", "sensitive", "tensorboard"]


def test_a_command_shown_for_copying_quotes_the_users_text(cli_error: Callable[..., str]) -> None:
    folder = "my runs; it's $HOME"
    Path(folder).mkdir()
    command = cli_error("compare", f"runs={folder}").split("`")[1]
    assert shlex.split(command) == ["pdmbrl", "train", f"out={folder}/NAME"]


def test_running_out_of_memory_gets_one_message(monkeypatch: pytest.MonkeyPatch, capsys: Any) -> None:
    import torch

    monkeypatch.setattr("pdmbrl.pipeline.preparing.check_settings", lambda _: torch.empty(2**58))
    assert main(["train"]) == 2
    assert "ran out of memory" in capsys.readouterr().err


def test_budget_and_ledger_do_not_load_torch():
    commands = [
        "budget epsilon=1 sampling_rate=1 rounds=1",
        "ledger",
    ]
    calls = "".join(f"assert main({command.split()}) == 0;" for command in commands)
    code = f"import sys; from pdmbrl.cli.main import main; {calls} assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
