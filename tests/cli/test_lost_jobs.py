"""A job that crashes, is killed or runs out of time gives one message, and the sweep can be repeated."""

import json
import os
import signal
from pathlib import Path

import pytest
import submitit  # noqa: F401  Its import resets logging, which inside a test would close the captured stderr.

from pdmbrl.cli.launching import launch
from pdmbrl.common.errors import UserError
from pdmbrl.data.collecting import collect

SWEEP = ("collect", "-m", "env=Pendulum-v1", "episodes=1", "horizon=2", "format=npz", "seed=0,1", "out=sets")


def test_a_crash_stops_no_other_job(cli, cli_error, monkeypatch):
    real = collect.collect
    with monkeypatch.context() as patch:
        patch.setattr(collect, "collect", lambda config: real(config) if config.seed else 1 / 0)
        message = cli_error(*SWEEP)
    assert "1 of 2 jobs failed" in message
    assert "seed-0: It stopped early: division by zero" in message
    assert "Traceback" in Path("sets/.sweep/seed-0.log").read_text()
    assert [job["skipped"] for job in cli(*SWEEP)["jobs"]] == [False, True]


def test_a_record_from_before_a_key_was_added_is_still_finished(cli):
    cli(*SWEEP)
    path = Path("sets/.sweep/seed-0.json")
    record = json.loads(path.read_text())
    del record["config"]["noise"]
    path.write_text(json.dumps(record))
    assert [job["skipped"] for job in cli(*SWEEP)["jobs"]] == [True, True]


def test_a_killed_job(tmp_path):
    def die(index):
        os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(UserError, match="repeat the command") as refusal:
        launch(die, 1, tmp_path, None, ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"])
    assert len(str(refusal.value).splitlines()) == 2


@pytest.mark.parametrize("launcher", [("joblib", "n_jobs=0"), ("submitit_local", "timeout_min=x")])
def test_a_launchers_bad_setting(cli_error, launcher):
    name, setting = launcher
    assert setting.partition("=")[0] in cli_error(
        *SWEEP, f"hydra/launcher={name}", f"hydra.launcher.{setting}"
    )
