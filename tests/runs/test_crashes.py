"""Whole runs that are killed, interrupted, starved of disk or damaged."""

import errno
import os
import signal
import stat
import subprocess
import sys
from collections.abc import Callable
from itertools import count
from pathlib import Path

import pytest

from pdmbrl import UserError
from pdmbrl.cli.main import main
from pdmbrl.privacy.ledger import Ledger
from pdmbrl.runs.folder import RunFolder
from pdmbrl.runs.journal import Journal
from tests.tiny_runs import TINY, train_tiny

SEEDED = ("privacy.noise_seed=1", "policy.choice=learned")


def weights(run: Path) -> list[bytes]:
    return [
        (run / "release" / name).read_bytes() for name in ("world_model.safetensors", "policy.safetensors")
    ]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory: pytest.TempPathFactory) -> list[bytes]:
    return weights(train_tiny(tmp_path_factory.mktemp("unbroken"), *SEEDED).out)


def on_logging(monkeypatch: pytest.MonkeyPatch, prefix: str, action: Callable[[], None]) -> None:
    """Run `action` the first time that a stage logs a tag with this prefix."""
    log = Journal.log

    def log_and_act(self: Journal, step: int, values: dict[str, float]) -> None:
        log(self, step, values)
        if any(tag.startswith(prefix) for tag in values):
            monkeypatch.setattr(Journal, "log", log)
            action()

    monkeypatch.setattr(Journal, "log", log_and_act)


def press_ctrl_c() -> None:
    signal.raise_signal(signal.SIGINT)


def test_sigkill_at_random_moments() -> None:
    study = Path(__file__).parents[2] / "experiments" / "crashes" / "kill_and_resume.py"
    done = subprocess.run(
        [sys.executable, study, "--kills", "2"], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(done.stdout.splitlines()) == 1 + 2


def test_ctrl_c_saves_and_the_saved_settings_resume_it(
    tmp_path: Path, unbroken: list[bytes], monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    on_logging(monkeypatch, "dynamics", press_ctrl_c)
    out = f"out={tmp_path}"
    assert main(["train", *TINY, *SEEDED, out]) == 130
    assert f"resume=true {out}" in capsys.readouterr().err
    assert not list((tmp_path / "release").iterdir())
    # 1 is the default, and is refused all the same, since the run began with 8.
    for change, message in (("privacy.epsilon=1", "privacy.epsilon=8"), ("dataset=demo-51", "has changed")):
        assert main(["train", out, "resume=true", change]) == 2
        assert message in capsys.readouterr().err
    assert main(["train", out, "resume=true"]) == 0
    assert weights(tmp_path) == unbroken
    ledger = Ledger.of_run(RunFolder.open(tmp_path).run_id)
    assert ledger is not None
    assert ledger.read().total().epsilon == RunFolder.open(tmp_path).read_json("privacy.json")["epsilon"]


@pytest.mark.parametrize("failing_write", range(0, 21, 5))
def test_a_full_disk_loses_nothing(
    tmp_path: Path, unbroken: list[bytes], monkeypatch: pytest.MonkeyPatch, failing_write: int
) -> None:
    writes = count()

    def fsync(descriptor: int) -> None:
        if stat.S_ISREG(os.fstat(descriptor).st_mode) and next(writes) >= failing_write:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(UserError, match="disk or quota is full"):
            train_tiny(tmp_path, *SEEDED)
    assert weights(train_tiny(tmp_path, *SEEDED, "resume=true").out) == unbroken


def test_a_damaged_checkpoint_loses_no_finished_stage(
    tmp_path: Path, unbroken: list[bytes], monkeypatch: pytest.MonkeyPatch
) -> None:
    on_logging(monkeypatch, "policy", press_ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        train_tiny(tmp_path, *SEEDED)
    main_copy, spare = sorted((tmp_path / "sensitive").glob("policy.checkpoint*"))
    intact = spare.read_bytes()
    for copy in (main_copy, spare):
        copy.write_bytes(intact[:-1])
    with pytest.raises(UserError, match=r"policy\.checkpoint is damaged"):
        train_tiny(tmp_path, *SEEDED, "resume=true")
    assert (tmp_path / "release" / "world_model.safetensors").read_bytes() == unbroken[0]
    spare.write_bytes(intact)
    assert weights(train_tiny(tmp_path, *SEEDED, "resume=true").out) == unbroken
