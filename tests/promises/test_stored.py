"""What users stored with the first release opens whole, and means what it meant."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load

import pdmbrl
from tests.promises import cases, observing
from tests.promises.observing import STORED, attempt, command, departures, read_json, recorded

pytestmark = pytest.mark.usefixtures("stored")

MEANINGS = recorded("stored")
ROUNDING = 1e-4
# A total is an upper bound that is found numerically.
ACCOUNTING = 1e-3


def require_packages(name: str) -> None:
    if name in cases.NEEDS_MUJOCO:
        pytest.importorskip("mujoco")
    if name == "texts":
        pytest.importorskip("transformers")


def test_the_stored_files_are_all_there_and_unchanged() -> None:
    assert observing.file_digests(STORED) == recorded("files")


def test_the_stored_files_name_no_local_path() -> None:
    local = re.compile(rb"(?<![\w.])/(home|Users|root|tmp|var|work|opt|mnt)/")
    assert [name for name in recorded("files") if local.search((STORED / name).read_bytes())] == []


@pytest.mark.parametrize("name", MEANINGS["runs"])
@pytest.mark.parametrize("bare", [False, True], ids=["run", "bare_release"])
def test_a_run_acts_simulates_and_scores_as_it_did(name: str, bare: bool) -> None:
    require_packages(name)
    expected = MEANINGS["runs"][name]
    run = shutil.copytree(f"runs/{name}/release", "published") if bare else f"runs/{name}"
    found = {
        "width": pdmbrl.load_policy(run).observation_dim,
        "actions": observing.actions(run, expected["width"]),
        "model_steps": expected["model_steps"] and observing.model_steps(run),
        "evaluation": command("evaluate", f"run={run}", "episodes=2", "horizon=5"),
    }
    assert departures(found, expected, ROUNDING) == []


@pytest.mark.parametrize("name", MEANINGS["rewards"])
def test_a_reward_scores_as_it_did(name: str) -> None:
    expected = MEANINGS["rewards"][name]
    for run in (f"rewards/{name}", shutil.copytree(f"rewards/{name}/release", "published")):
        assert departures(observing.scores(run, expected["width"]), expected["scores"], ROUNDING) == []


def test_a_text_reward_scores_as_it_did() -> None:
    require_packages("texts")
    assert departures(observing.text_scores("rewards/texts"), MEANINGS["text_scores"], 10 * ROUNDING) == []


@pytest.mark.parametrize("source", ["runs/demo", "runs/demo/release", "runs/private_no_env", "runs/primorl"])
def test_a_world_model_is_reused_at_no_cost(source: str) -> None:
    ledgers = [("ledger", "run=runs/demo"), ("ledger", "dataset=data/pendulum.npz")]
    before = [command(*ledger) for ledger in ledgers]
    command("train", f"from={source}", *cases.SAC, "out=new")
    stated = read_json(f"{source.removesuffix('/release')}/release/privacy.json")
    assert departures(read_json("new/release/privacy.json"), stated) == []
    assert [command(*ledger) for ledger in ledgers] == before


def test_mopo_is_reused_with_the_data_that_it_saw() -> None:
    command("train", "from=runs/mopo", "dataset=data/pendulum.npz", *cases.BUDGET[1:], *cases.SAC, "out=new")
    assert not any("world_model" in each for each in observing.tensor_differences("new", "runs/mopo"))
    assert np.isfinite(pdmbrl.load_policy("new").predict([1.0, 0.0, 0.0])[0]).all()


def test_a_reward_still_belongs_to_the_model_that_drew_its_segments() -> None:
    assert command("train", *cases.PRIVATE_RUNS["learned_reward"], "out=new")["private"] is True
    stated = read_json("runs/learned_reward/release/privacy.json")
    assert departures(read_json("new/release/privacy.json"), stated) == []


def test_a_finished_run_is_left_alone_by_resuming() -> None:
    before = observing.file_digests(Path("runs/demo/release"))
    assert command("train", "resume=true", "out=runs/demo")["private"] is True
    assert observing.file_digests(Path("runs/demo/release")) == before


@pytest.mark.parametrize(("name", "suffix"), [("demo", "onnx"), ("private_ppo", "pt2"), ("bc", "pt")])
def test_an_export_acts_as_the_run_did(name: str, suffix: str) -> None:
    require_packages(name)
    expected, out = MEANINGS["runs"][name], f"new/policy.{suffix}"
    observations = observing.probes(expected["width"])
    if suffix == "onnx":
        onnxruntime, _ = pytest.importorskip("onnxruntime"), pytest.importorskip("onnxscript")
        command("export", f"run=runs/{name}", f"out={out}")
        (actions,) = onnxruntime.InferenceSession(out).run(["actions"], {"observations": observations})
    else:
        command("export", f"run=runs/{name}", "format=torch", f"out={out}")
        module = torch.export.load(out).module() if suffix == "pt2" else torch.jit.load(out)
        actions = module(torch.from_numpy(observations))
    assert departures(actions.tolist(), expected["actions"], ROUNDING) == []
    assert departures(read_json("new/privacy.json"), read_json(f"runs/{name}/release/privacy.json")) == []


def test_compare_finds_every_run() -> None:
    pytest.importorskip("mujoco")
    keys = list(MEANINGS["comparison"][0])
    found, expected = (
        sorted(json.dumps([row[key] for key in keys]) for row in rows)
        for rows in (command("compare", "runs=runs", "episodes=1")["rows"], MEANINGS["comparison"])
    )
    assert found == expected


def test_queries_are_drawn_from_a_run_and_lead_to_a_private_policy() -> None:
    command("queries", "run=runs/demo", "pairs=20", "segment_length=3", "users=20", "out=new/queries")
    command("reward", "preferences=new/queries", "method=rr", "out=new/reward")
    assert command("train", "from=runs/demo", "reward=new/reward", *cases.SAC, "out=new/policy")["private"]


def test_simulated_and_saved_labels_all_count() -> None:
    settings = ("reward", "preferences=queries", "method=mle", "l2=0.1")
    expected = MEANINGS["label_weights"]
    assert departures(command(*settings, "out=all")["weights"], expected, 10 * ROUNDING) == []
    Path("queries/labels-Ann_Lee.jsonl").unlink()
    assert departures(command(*settings, "out=fewer")["weights"], expected, 10 * ROUNDING) != []


@pytest.mark.parametrize("name", cases.UNFINISHED)
def test_an_unfinished_run_finishes_at_its_epsilon_and_is_charged_once(name: str) -> None:
    require_packages(name)
    run, (kind, *settings) = f"unfinished/{name}", cases.UNFINISHED[name][0]
    given = dict(setting.split("=") for setting in settings)
    data = "dataset" if kind == "train" else "preferences"
    account, seen = command("ledger", f"run={run}"), observing.noised_values(run)
    paid = kind == "train" and observing.paid_events(run)

    result = command(kind, "resume=true", f"out={run}", f"{data}={given[data]}")

    asked = float(given["privacy.epsilon"])
    assert 0.99 * asked <= result["epsilon"] <= asked
    assert result["private"] == ("privacy.noise_seed" not in given)
    (entry,) = (entry for entry in account["runs"] if entry["label"].endswith(run))
    assert result["epsilon"] == pytest.approx(entry["epsilon"])
    assert command("ledger", f"dataset={given[data]}") == account
    assert not paid or read_json(f"{run}/release/privacy.json")["events"] == paid
    # Drawing these rounds again would spend their budget twice.
    assert seen
    assert seen <= observing.noised_values(run)
    if kind == "reward" and name in cases.UNBROKEN_TWINS:
        assert observing.tensor_differences(run, cases.UNBROKEN_TWINS[name]) == []


def test_resuming_keeps_the_stages_that_had_finished() -> None:
    # A checkpoint of the first release is a SHA-256 and then safetensors.
    prior = load(Path("unfinished/in_dynamics/sensitive/prior.checkpoint").read_bytes()[32:])["weights"]
    command("train", "resume=true", "out=unfinished/in_dynamics", "dataset=data/pendulum.npz")
    released = observing.released_tensors("unfinished/in_dynamics")
    assert any(np.array_equal(tensor, prior) for tensor in released.values())


def assert_same_but_no_higher(account: dict, expected: dict) -> None:
    """Tighter accounting may lower a total, but never below that of its costliest run."""
    assert departures(account | {"epsilon": expected["epsilon"]}, expected, ACCOUNTING) == []
    costliest = max(run["epsilon"] for run in expected["runs"] if run["epsilon"] != "inf")
    assert costliest <= account["epsilon"] <= expected["epsilon"] * (1 + 1e-9)


@pytest.mark.parametrize("name", cases.LEDGERS)
def test_a_dataset_finds_its_ledger_in_every_format(name: str) -> None:
    expected = MEANINGS["ledgers"][name]["account"]
    assert expected["runs"]
    for way in cases.LEDGERS[name][0]:
        assert_same_but_no_higher(command("ledger", *way), expected)


@pytest.mark.parametrize("name", cases.LEDGERS)
def test_a_new_run_adds_to_the_old_total(name: str) -> None:
    """The total is finite only if the new run groups the records into units as the old ones did."""
    require_packages(name)
    (ways, spending), expected = cases.LEDGERS[name], MEANINGS["ledgers"][name]
    before = command("ledger", *ways[0])["epsilon"]
    command(*spending, "out=new")
    account = command("ledger", *ways[0])
    assert departures(account["runs"][:-1], expected["account"]["runs"]) == []
    assert account["cap"] == cases.CAPS.get(name)
    # The new run's noise follows from its noised count, which is drawn afresh.
    assert before < account["epsilon"] < 1.05 * expected["total_after_another_run"]


def test_a_ledger_keeps_its_runs_that_are_not_private_apart() -> None:
    account = command("ledger", "dataset=data/pendulum.npz")
    assert_same_but_no_higher(account, MEANINGS["mixed_ledger"])


@pytest.mark.parametrize("name", cases.CAPS)
def test_a_cap_still_refuses(name: str) -> None:
    """The epsilon asked for is under the cap, so only what was spent before takes it over."""
    status, _, err = attempt(*cases.LEDGERS[name][1], f"privacy.epsilon={cases.CAPS[name] - 0.1}", "out=new")
    assert status == 2
    assert "cap" in err


@pytest.mark.parametrize("path", cases.COLLECTED)
def test_a_collected_dataset_holds_what_it_held(path: str) -> None:
    assert observing.dataset_content(path) == MEANINGS["collected"][path]
