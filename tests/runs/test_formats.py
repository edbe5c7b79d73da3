"""A committed run and ledger of every format version still open, and still mean the same."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from pdmbrl import EvaluateConfig, evaluate, load_policy
from pdmbrl.auditing.spending import ledger_account
from pdmbrl.config.ledger import LedgerConfig
from pdmbrl.privacy import ledger
from pdmbrl.runs import folder
from tests.tiny_runs import TINY_POLICY, run_train

NEWEST = max(folder.FORMAT_VERSION, ledger.FORMAT_VERSION)


@pytest.fixture(params=range(1, NEWEST + 1))
def old(request: pytest.FixtureRequest, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    copy = shutil.copytree(Path(__file__).parent / "formats" / f"v{request.param}", tmp_path / "old")
    monkeypatch.setenv("PDMBRL_HOME", str(copy / "home"))
    return copy


def test_its_policy_acts_as_it_did(old: Path) -> None:
    expected = json.loads((old / "expected.json").read_text())
    actions, _ = load_policy(old / "run").predict(expected["observations"])
    np.testing.assert_allclose(actions, expected["actions"], atol=1e-5)
    assert evaluate(EvaluateConfig(old / "run", episodes=1)).env == "Pendulum-v1"


def test_its_model_can_be_reused(old: Path) -> None:
    reused = run_train(old / "new", f"from={old / 'run'}", *TINY_POLICY)
    assert reused.guarantee.to_json() == json.loads((old / "run" / "release" / "privacy.json").read_text())


def test_its_checkpoints_open_and_its_ledger_knows_it(old: Path) -> None:
    run = folder.RunFolder.open(old / "run")
    assert run.load_checkpoint("dynamics") is not None
    account = ledger_account(LedgerConfig(run=str(run.path)))
    assert account.total().epsilon == run.read_json("privacy.json")["epsilon"]
