"""A plan is shown for free, published with its run, and followed on resume."""

import json
from dataclasses import replace

import pytest

import pdmbrl
from pdmbrl.cli.main import main
from pdmbrl.methods import private
from pdmbrl.runs.folder import RunFolder
from pdmbrl.stages.dynamics import Dynamics
from tests.tiny_runs import TINY, TINY_POLICY, run_train, train_tiny

QUICK = ("privacy.accountant=rdp", "model.sampling_rate=1", "prior.sampling_rate=1")


def shown(capsys, *keys):
    assert main(["train", "plan=true", "json=true", *keys]) == 0
    return json.loads(capsys.readouterr().out)


def published(run):
    return json.loads((run / "release" / "config.json").read_text())


def values(plan):
    return {name: entry["value"] for name, entry in plan.items()}


def test_showing_a_plan_spends_and_writes_nothing(tmp_path, monkeypatch, pdmbrl_home, capsys):
    (work := tmp_path / "work").mkdir()
    monkeypatch.chdir(work)
    assert main(["train", "plan=true", "dataset=demo-50", "out=run", *QUICK, "model.rounds=77"]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "model.rounds 77 Set by its key." in lines
    assert any("50 units" in line for line in lines)
    assert any("Do not publish" in line for line in lines)
    assert main(["train", "-m", "plan=true", "dataset=demo-50", *QUICK, "privacy.epsilon=1,2"]) == 0
    assert [*work.iterdir(), *pdmbrl_home.rglob("*.json")] == []


@pytest.mark.parametrize("units", ["null", "300"])
def test_a_plan_as_json_warns_if_it_shows_the_exact_count(capsys, units):
    assert main(["train", "plan=true", "json=true", "dataset=demo-50", *QUICK, f"privacy.units={units}"]) == 0
    out, err = capsys.readouterr()
    assert ("Do not publish" in err) == (json.loads(out)["units"] == 50) == (units == "null")


def test_a_resume_repairs_a_damaged_checkpoint_and_a_plan_does_not(tmp_path, capsys):
    run = train_tiny(tmp_path / "run", "stage=model").out
    intact = (checkpoint := run / "sensitive" / "planned.checkpoint").read_bytes()
    checkpoint.write_bytes(b"damaged")
    assert shown(capsys, "resume=true", f"out={run}")["plan"]
    assert checkpoint.read_bytes() == b"damaged"
    run_train(run, "resume=true")
    assert checkpoint.read_bytes() == intact


def test_a_plan_for_some_units_needs_no_data_but_an_environment(capsys):
    keys = ("env=CartPole-v1", *QUICK, "privacy.epsilon=8")
    few, many = (shown(capsys, *keys, f"privacy.units={units}") for units in (300, 30_000))
    assert (few["units"], many["units"], many["delta"]) == (300, 30_000, 3e-6)
    assert few["plan"]["model.rounds"]["value"] < many["plan"]["model.rounds"]["value"]
    assert few["plan"]["lengths.horizon"]["value"] == 500


def test_a_run_does_what_was_shown_and_publishes_it(tmp_path, capsys):
    result = train_tiny(tmp_path / "run")
    noised_count = RunFolder.open(result.out).load_checkpoint("plan")[1]["noised_count"]
    preview = shown(capsys, *TINY, f"privacy.units={noised_count:.0f}")
    assert published(result.out)["plan"] == preview["plan"]
    events = [(event.name, event.rounds) for event in result.guarantee.events if event.rounds]
    assert events == [(noise["name"], noise["rounds"]) for noise in preview["noise"]]

    again = run_train(tmp_path / "again", f"from={result.out}", *TINY_POLICY, "policy.discount=0.5")
    assert values(published(again.out)["plan"]) == values(preview["plan"]) | {"policy.discount": 0.5}


def test_a_resumed_run_follows_its_plan_whatever_the_presets_have_become(tmp_path, monkeypatch, capsys):
    def crash(*_):
        raise KeyboardInterrupt

    whole = train_tiny(tmp_path / "whole", "privacy.noise_seed=0")
    with monkeypatch.context() as patch:
        patch.setattr(Dynamics, "fit", crash)
        with pytest.raises(KeyboardInterrupt):
            train_tiny(tmp_path / "run", "privacy.noise_seed=0")
    later = replace(
        private.METHOD,
        stages=lambda *given: private.stages(*given)[:3],
        policy=lambda task: replace(private.policy(task), discount=0.1),
    )
    monkeypatch.setattr(private, "METHOD", later)

    assert shown(capsys, "resume=true", f"out={tmp_path / 'run'}")["plan"] == published(whole.out)["plan"]
    resumed = run_train(tmp_path / "run", "resume=true")
    for name in ("config.json", "privacy.json", "world_model.safetensors", "policy.safetensors"):
        assert (resumed.out / "release" / name).read_bytes() == (whole.out / "release" / name).read_bytes()


def test_a_plan_of_a_later_version_is_refused(tmp_path):
    folder = RunFolder.open(train_tiny(tmp_path / "run", "stage=model").out)
    stored = folder.load_checkpoint("planned")[1]
    folder.save_checkpoint("planned", {}, stored | {"stages": [{"stage": "of_tomorrow"}]})
    with pytest.raises(pdmbrl.UserError, match="another version"):
        run_train(folder.path, "resume=true", "stage=policy")


@pytest.mark.parametrize(
    ("keys", "remedy"),
    [
        ("privacy.units=100", "plan=true"),
        ("plan=true", "plan_training"),
        ("model.local_epochs=1 model.optimiser=natural", "model.optimiser=adam"),
        ("method=primorl model.optimiser=natural", "model.local_epochs=0"),
    ],
)
def test_keys_that_do_not_go_together_are_refused_before_any_charge(tmp_path, keys, remedy):
    with pytest.raises(pdmbrl.UserError, match=remedy):
        run_train(tmp_path / "run", "dataset=demo-50", *keys.split())
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("keys", "group", "settled"),
    [
        ("model.local_epochs=1 model.draws=0", "model", {"optimiser": "adam", "members": 3}),
        ("prior.local_epochs=1", "prior", {"optimiser": "adam", "learning_rate": 0.02}),
        ("prior.local_epochs=0", "model", {"optimiser": "natural", "members": 1}),
    ],
)
def test_values_that_the_preset_leaves_open_suit_the_keys(tmp_path, keys, group, settled):
    folder = RunFolder.open(train_tiny(tmp_path / "run", "stage=model", "~model.members", *keys.split()).out)
    assert {key: folder.read_json("config.json")[group][key] for key in settled} == settled
