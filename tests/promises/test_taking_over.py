"""A run that this version has continued is closed to the earlier one that began it."""

from pathlib import Path

import numpy as np
import pytest

from pdmbrl.privacy.ledger_charge import Charge
from tests.promises import cases_e8c2dc2 as cases
from tests.promises.observing import attempt, command, copy_stored, file_digests, read_json

RESUMED = {
    "doses": ("train", "dataset=data/doses.csv"),
    "in_policy": ("train", "dataset=data/pendulum.npz"),
    "reward": cases.REWARD,
    "planned_estimate": cases.UNFINISHED_ESTIMATES["planned_estimate"][0],
}


@pytest.fixture
def second_release(tmp_path, monkeypatch, pdmbrl_home):
    monkeypatch.chdir(copy := copy_stored(tmp_path / "stored", cases.STORED))
    monkeypatch.setenv("PDMBRL_HOME", str(copy / "home"))


def versions(run):
    """Earlier releases go by the first of these files that exists, and read version 1 alone."""
    markers = (Path(run, "release/format.json"), Path(run, "sensitive/run.json"))
    return {read_json(marker)["format_version"] for marker in markers if marker.exists()}


@pytest.mark.usefixtures("second_release")
@pytest.mark.parametrize("name", RESUMED)
def test_a_run_is_closed_before_it_draws_noise(name, monkeypatch):
    run, seen, guarding = f"unfinished/{name}", [], Charge.guarding
    monkeypatch.setattr(Charge, "guarding", lambda *given: seen.append(versions(run)) or guarding(*given))
    assert versions(run) == {1}
    command(*RESUMED[name], "resume=true", f"out={run}")
    assert bool(seen) == (name != "in_policy")
    assert all(found == {2} for found in (*seen, versions(run)))


@pytest.mark.usefixtures("second_release")
def test_a_plan_or_a_refused_resume_leaves_the_run_to_its_release():
    before = file_digests(run := Path("unfinished/doses"))
    command(*RESUMED["doses"], "resume=true", "plan=true", f"out={run}")
    assert attempt(*RESUMED["doses"], "resume=true", "privacy.epsilon=0.5", f"out={run}")[0] == 2
    assert file_digests(run) == before


@pytest.mark.usefixtures("stored")
def test_only_a_run_that_is_still_open_is_referred_to_its_release():
    resume = ("train", "resume=true", "out=unfinished/in_dynamics")
    with np.load("data/pendulum.npz") as data:
        np.savez("other.npz", **{**data, "actions": 0.5 * data["actions"]})
    assert "with that pdmbrl" in attempt(*resume, "dataset=other.npz")[2]
    command(*resume, "dataset=data/pendulum.npz")
    status, _, err = attempt(*resume, "dataset=other.npz")
    assert (status, "differ" in err, "with that pdmbrl" in err) == (2, True, False)
