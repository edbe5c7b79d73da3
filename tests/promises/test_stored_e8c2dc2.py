"""What users stored with release e8c2dc2 opens whole, and programs written against it still run."""

import re
import shutil
from pathlib import Path

import pytest

import pdmbrl
from pdmbrl.runs.folder import RunFolder
from tests.promises import cases_e8c2dc2 as cases
from tests.promises import observing
from tests.promises.observing import attempt, command, departures, read_json, recorded

RECORD = recorded("e8c2dc2")
ROUNDING = 1e-4


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch, pdmbrl_home):
    monkeypatch.chdir(copy := observing.copy_stored(tmp_path / "stored", cases.STORED))
    monkeypatch.setenv("PDMBRL_HOME", str(copy / "home"))


def require_packages(name):
    if name in cases.NEEDS_MUJOCO:
        pytest.importorskip("mujoco")


def test_the_stored_files_are_unchanged_and_name_no_local_path():
    assert observing.file_digests(cases.STORED) == RECORD["files"]
    local = re.compile(rb"(?<![\w.])/(home|Users|root|tmp|var|work|opt|mnt)/")
    assert [name for name in RECORD["files"] if local.search((cases.STORED / name).read_bytes())] == []


@pytest.mark.parametrize("name", cases.RUNS)
def test_a_release_acts_and_simulates_as_it_did(name):
    require_packages(name)
    for run in (f"runs/{name}", shutil.copytree(f"runs/{name}/release", "published")):
        assert departures(cases.actions(name, run), RECORD["actions"][name], ROUNDING) == []
        if name in RECORD["first_states"]:
            assert departures(cases.first_state(run), RECORD["first_states"][name], ROUNDING) == []


@pytest.mark.parametrize(
    ("name", "estimate"), [("customers", "runs/customers/estimates/aside"), ("tanks", None)]
)
def test_a_report_shows_a_stored_estimate(name, estimate):
    folder = estimate or f"estimates/{name}"
    page = pdmbrl.report(pdmbrl.ReportConfig(f"runs/{name}", estimate=folder)).out.read_text("utf-8")
    assert f"Verdict: {read_json(f'{folder}/release/estimate.json')['runs'][0]['verdict']}" in page


def test_the_units_that_a_run_set_aside_are_found_again():
    keys = ("estimate", "run=runs/customers", "dataset=data/customers.csv", "out=new")
    assert "set aside" in " ".join(command(*keys) and Path("new/release/statement.txt").read_text().split())


def test_a_stored_run_is_not_judged_on_its_own_data():
    status, _, err = attempt("estimate", "run=runs/tanks", "dataset=data/tanks.csv", "out=new")
    assert status == 2
    assert "trained on" in err


def test_stored_labels_and_rewards_lead_to_a_private_policy():
    assert command(*cases.REWARD, "out=again")["private"]
    assert command("train", "from=runs/pendulum", "reward=rewards/segments", *cases.SAC, "out=new")["private"]


@pytest.mark.parametrize("name", cases.UNFINISHED)
def test_an_unfinished_run_finishes_and_is_charged_once(name):
    require_packages(name)
    run, (kind, *settings) = f"unfinished/{name}", cases.UNFINISHED[name][0]
    data = next(key for key in settings if key.startswith(("dataset=", "preferences=")))
    account, seen = command("ledger", f"run={run}"), observing.noised_values(run)
    paid = kind == "train" and observing.paid_events(run)

    result = command(kind, "resume=true", f"out={run}", data)

    (entry,) = (entry for entry in account["runs"] if entry["label"].endswith(run))
    assert (result["epsilon"], result["private"]) == (pytest.approx(entry["epsilon"]), True)
    assert command("ledger", f"run={run}")["epsilon"] == pytest.approx(account["epsilon"], rel=0.05)
    assert not paid or read_json(f"{run}/release/privacy.json")["events"] == paid
    # Drawing these rounds again would spend their budget twice.
    assert seen
    assert seen <= observing.noised_values(run)


def test_an_unfinished_run_keeps_sizes_that_no_key_gave():
    folder = RunFolder.open("unfinished/visits")
    start = folder.load_checkpoint("run")[1]
    for group in ("model", "prior", "start"):
        start["config"][group] = {}
    folder.save_checkpoint("run", {}, start)
    command("train", "resume=true", f"out={folder.path}", "dataset=data/visits.csv")
    plan = read_json(folder.release / "config.json")["plan"]
    expected = {
        "model.hidden": [8],
        "model.members": 2,
        "model.draws": 0,
        "model.rounds": 20,
        "start.rounds": 5,
    }
    assert {name: plan[name]["value"] for name in expected} == expected
    assert all("earlier release" in plan[name]["reason"] for name in expected)


@pytest.mark.parametrize("name", cases.UNFINISHED_ESTIMATES)
def test_an_unfinished_estimate_finishes_and_is_charged_once(name):
    out = f"unfinished/{name}"
    before = command("ledger", f"run={out}")
    result = command(*cases.UNFINISHED_ESTIMATES[name][0], "resume=true", f"out={out}")
    assert (result["epsilon"], result["private"]) == (1, True)
    after = command("ledger", f"run={out}")
    assert (len(after["runs"]), after["epsilon"]) == (len(before["runs"]), pytest.approx(before["epsilon"]))


@pytest.mark.parametrize("name", cases.LEDGERS)
def test_a_dataset_keeps_its_ledger(name):
    expected, account = RECORD["ledgers"][name], command("ledger", *cases.LEDGERS[name])
    assert expected["runs"]
    assert departures(account["runs"], expected["runs"], 1e-3) == []
    assert account["cap"] == cases.CAPS.get(name)
    assert account["epsilon"] == pytest.approx(expected["epsilon"], rel=0.1)


def test_a_cap_still_refuses():
    status, _, err = attempt("train", *cases.RUNS["doses"], "out=new")
    assert status == 2
    assert "cap" in err


def test_every_key_name_and_field_is_still_there():
    for name, keys in RECORD["keys"].items():
        assert set(keys) <= set(observing.listed_keys(name)), name
    for path, old in RECORD["signatures"].items():
        found = observing.parameters(path)
        places = {name: {"position": facts["position"]} for name, facts in old.items() if "position" in facts}
        assert (set(old) - set(found), departures(found, places)) == (set(), []), path
    found = observing.outputs("estimate", *cases.ESTIMATES["tanks"], "out=new")
    for place, fields in RECORD["estimate"].items():
        # A figure may be null, and then it has no kind.
        assert {field for field in fields if ":" not in field} <= set(found[place]), place
