import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from pdmbrl.data.trajectories.load import load_trajectories
from tests.tiny_runs import TINY, TINY_MODEL, TINY_POLICY


def test_runs_add_up_across_formats_and_a_cap_refuses(
    cli: Callable[..., Any], cli_error: Callable[..., str]
) -> None:
    data = load_trajectories("demo-50")
    ends = np.isin(np.arange(data.steps), data.last_rows)
    columns = {"observations": data.observations, "actions": data.actions, "rewards": data.rewards}
    np.savez("copy.npz", **columns, terminals=data.terminated, timeouts=ends)
    assert cli("ledger", "dataset=copy.npz")["runs"] == []

    first = cli("train", *TINY, "out=a", "stage=model")
    assert cli("ledger", "dataset=copy.npz")["epsilon"] == first["epsilon"]
    cli("train", *TINY, "dataset=copy.npz", "env=Pendulum-v1", "out=b", "stage=model")
    cli("train", *TINY_POLICY, "from=a", "out=free")
    cli("train", "dataset=demo-50", "method=mopo", *TINY_MODEL, "out=mopo", "stage=model")
    ledger = cli("ledger", "run=a", "cap=14")
    assert 12 < ledger["epsilon"] < 14
    assert len(ledger["runs"]) == 3
    assert [run["epsilon"] for run in ledger["non_private_runs"]] == ["inf"]

    assert "past its cap of 14" in cli_error("train", *TINY, "out=c")
    assert not list(Path("c").rglob("*.checkpoint"))
    assert cli("ledger", "dataset=demo-50") == ledger
    cli("ledger", "dataset=demo-50", "cap=inf")
    cli("train", *TINY, "out=c", "stage=model")


def test_preferences_have_a_ledger_too(cli: Callable[..., Any]) -> None:
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 50, 3))
    np.savez("pairs.npz", features_a=a, features_b=b, label=rng.integers(0, 2, 50))
    for out in "ab":
        cli("reward", "preferences=pairs.npz", "method=rr", "privacy.epsilon=2", f"out={out}")
    ledger = cli("ledger", "dataset=pairs.npz")
    assert (ledger["epsilon"], ledger["unit"]) == (4, "label")


def test_the_file_that_train_takes_serves_the_other_commands(cli, cli_error) -> None:
    keys = {
        "dataset": "demo-50-seed${seed}",
        "seed": 3,
        "out": "run",
        "method": "bc",
        "prior": {"rounds": 2},
        "privacy": {"epsilon": 8},
    }
    Path("study.yaml").write_text(json.dumps(keys))
    assert cli("inspect", "config=study.yaml")["epsilon"] == 8
    cli("train", "config=study.yaml")
    assert (
        cli("ledger", "config=study.yaml")["epsilon"]
        == cli("ledger", "config=study.yaml", "run=run")["epsilon"]
        == 8
    )
    assert "run was trained on" in cli_error("estimate", "config=study.yaml")
    for typo in ({"metod": "bc"}, {"prior": {"round": 2}}):
        Path("typo.yaml").write_text(json.dumps(keys | typo))
        assert "Unknown key" in cli_error("ledger", "config=typo.yaml")
    assert "Unknown key" in cli_error("ledger", "method=bc")


@pytest.mark.parametrize(
    ("setting", "message"), [("cap=0", "above 0"), ("dataset=nowhere.h5", "does not exist")]
)
def test_mistakes(cli_error: Callable[..., str], setting: str, message: str) -> None:
    assert message in cli_error("ledger", setting)
