"""Opening someone else's run imports nothing that it names, and reads and writes nothing outside it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import pytest

from pdmbrl import (
    EvaluateConfig,
    ExportConfig,
    TrainConfig,
    UserError,
    WorldModelEnv,
    evaluate,
    export_policy,
    load_policy,
    load_text_reward,
    plan_training,
    saved_config,
    train,
)
from pdmbrl.config.compare import CompareConfig
from pdmbrl.config.queries import QueriesConfig
from pdmbrl.pipeline import comparing
from pdmbrl.rewards.labelling.queries import make_queries
from pdmbrl.runs.folder import RunFolder
from tests.releases import drop_checksums, edit_json, edit_start, edit_tensors, name_env, stranger_copy
from tests.tiny_runs import TINY_POLICY, run_train, train_tiny

ENV = "swing_task:Pendulum-v7"
MODULE = """
import gymnasium
gymnasium.register("Pendulum-v7", "gymnasium.envs.classic_control:PendulumEnv", max_episode_steps=200)
"""
OPENERS = {
    "evaluate": lambda run, env: evaluate(EvaluateConfig(run, episodes=1, env=env)),
    "in_model": lambda run, env: evaluate(EvaluateConfig(run, 1, env=env, in_model=True, horizon=2)),
    "compare": lambda run, env: comparing.compare(CompareConfig(run, "table", episodes=1, env=env)),
    "queries": lambda run, env: make_queries(QueriesConfig(str(run), 1, "queries", 2, 0, env=env)),
    "from": lambda run, env: run_train(Path("new"), f"from={run}", *TINY_POLICY, f"env={env or 'null'}"),
    "gym": lambda run, env: WorldModelEnv(run, env=env).reset(),
}


@pytest.fixture(autouse=True)
def forget_module(tmp_path, monkeypatch):
    """Work in a folder that holds the module. Call the result to be as in a new process again."""

    def forget():
        sys.modules.pop("swing_task", None)
        gym.registry.pop("Pendulum-v7", None)

    (tmp_path / "swing_task.py").write_text(MODULE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield forget
    forget()


@pytest.mark.parametrize("opener", OPENERS.values(), ids=OPENERS)
def test_a_module_is_imported_only_once_the_user_names_it(tiny_run, tmp_path, opener):
    release = stranger_copy(tiny_run, tmp_path / "theirs")
    module = f"swing_{tmp_path.name}"  # No other test has made an environment of it.
    (tmp_path / f"{module}.py").write_text(MODULE)
    name_env(release, env := f"{module}:Pendulum-v7")
    with pytest.raises(UserError, match=f"give env={env}"):
        opener(release, None)
    assert module not in sys.modules
    opener(release, env)
    assert module in sys.modules


def test_a_plan_leaves_no_record_of_a_named_module(tiny_run, tmp_path, pdmbrl_home):
    name_env(release := stranger_copy(tiny_run, tmp_path / "theirs"), ENV)
    assert plan_training(TrainConfig(from_run=str(release), env=ENV)).plan
    assert list(pdmbrl_home.iterdir()) == []


def test_a_registered_id_needs_no_import_now_or_in_a_run_that_reuses_it(tiny_run, tmp_path):
    release = stranger_copy(tiny_run, tmp_path / "theirs")
    name_env(release, "swing_task:Pendulum-v1")
    mine = run_train(tmp_path / "mine", f"from={release}", *TINY_POLICY).out
    assert [evaluate(EvaluateConfig(run, episodes=1)).env for run in (release, mine)] == ["Pendulum-v1"] * 2
    assert "swing_task" not in sys.modules


@pytest.mark.parametrize("early", [False, True])
def test_own_runs_import_what_the_user_named(tmp_path, pdmbrl_home, monkeypatch, forget_module, early):
    first = train_tiny(tmp_path / "first", f"env={ENV}").out
    second = run_train(tmp_path / "second", f"from={first}", *TINY_POLICY).out
    third = run_train(tmp_path / "third", f"from={second}", *TINY_POLICY).out
    if early:  # Such runs are known by the ledger alone.
        for records in ("runs", "environments"):
            shutil.rmtree(pdmbrl_home / records)
    for run in (first, first / "release", third):
        forget_module()
        assert evaluate(EvaluateConfig(run, episodes=1)).env == ENV
    if not early:
        shutil.rmtree(first)
        forget_module()
        assert evaluate(EvaluateConfig(second, episodes=1)).env == ENV

    forget_module()
    monkeypatch.setenv("PDMBRL_HOME", str(tmp_path / "someone else"))
    for opener in (lambda: evaluate(EvaluateConfig(third)), lambda: train(saved_config(third))):
        with pytest.raises(UserError, match=r"give (env|from)="):
            opener()
    assert "swing_task" not in sys.modules


def test_an_own_run_that_comes_back_altered_is_a_strangers(tmp_path):
    run = train_tiny(tmp_path / "run").out
    name_env(run / "release", ENV)
    edit_start(run, env=ENV)
    for opener in (lambda: evaluate(EvaluateConfig(run)), lambda: saved_config(run)):
        with pytest.raises(UserError, match="give env="):
            opener()
    assert "swing_task" not in sys.modules


def test_a_dataset_that_only_a_stranger_names_is_not_opened(tiny_run, tmp_path, monkeypatch):
    run = shutil.copytree(tiny_run, tmp_path / "runs" / "theirs")
    edit_start(run, dataset=str(tmp_path / "patients.csv"))
    opened = []
    monkeypatch.setattr(comparing, "load_trajectories", lambda *given, **_: opened.append(given))
    rows = comparing.compare(CompareConfig(run.parent, episodes=1)).rows
    assert ([(row.dataset, row.method) for row in rows], opened) == ([("patients.csv", "private")], [])
    with pytest.raises(UserError, match="give dataset="):
        saved_config(run)
    edit_tensors(run / "release/world_model.safetensors", lambda _, m: m["settings"].update(method="mopo"))
    drop_checksums(run / "release")
    with pytest.raises(UserError, match="Give dataset="):
        run_train(tmp_path / "new", f"from={run}", *TINY_POLICY)


def test_resuming_a_strangers_run_does_not_make_it_the_users(tiny_run, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "theirs")
    for path in (run / "release").iterdir():
        path.unlink()
    train(saved_config(run))
    assert load_policy(run).observation_dim == 3
    assert not RunFolder.open(run).is_own()


@pytest.mark.parametrize("name", ["statement.txt", "privacy.json", "policy.safetensors", "format.json", ""])
def test_no_link_is_followed_out_of_a_release(tiny_run, tmp_path, name):
    run = stranger_copy(tiny_run, tmp_path / "theirs" / "release").parent
    (run / "release" / name).rename(tmp_path / "outside")
    (run / "release" / name).symlink_to(tmp_path / "outside")
    with pytest.raises(UserError, match="symbolic link"):
        export_policy(ExportConfig(run, "torch", tmp_path / "exported"))
    assert not (tmp_path / "exported").exists()


def test_a_pipe_is_refused_without_waiting_for_it(tiny_run, tmp_path):
    release = stranger_copy(tiny_run, tmp_path / "theirs")
    (release / "privacy.json").unlink()
    os.mkfifo(release / "privacy.json")
    with pytest.raises(UserError, match="pipe"):
        load_policy(release)


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("export", lambda run: export_policy(ExportConfig(run, "torch"))),
        ("comparison", lambda run: comparing.compare(CompareConfig(run, episodes=1))),
        ("tensorboard/policy", lambda run: train(saved_config(run))),
    ],
)
def test_nothing_is_written_through_a_link(tiny_run, tmp_path, name, command):
    run, outside = shutil.copytree(tiny_run, tmp_path / "theirs"), tmp_path / "outside"
    outside.mkdir()
    shutil.rmtree(run / name, ignore_errors=True)
    (run / name).symlink_to(outside)
    with pytest.raises(UserError, match="symbolic link"):
        command(run)
    assert not list(outside.iterdir())


def test_evaluations_that_came_with_a_folder_are_not_believed(tiny_run, tmp_path):
    root = stranger_copy(tiny_run, tmp_path / "runs" / "theirs").parent
    config = CompareConfig(root, episodes=1)
    measured = comparing.compare(config).rows
    edit_json(root / ".evaluations.json", lambda kept: [one.update(mean_return=0) for one in kept.values()])
    assert comparing.compare(config).rows == measured


@pytest.mark.parametrize("encoder", [{"local": True}, {"name": "/models/bert"}, {"name": "theirs"}])
def test_a_release_cannot_choose_a_local_encoder(tmp_path, encoder):
    run = shutil.copytree(Path(__file__).parents[1] / "promises/v1/rewards/texts", tmp_path / "theirs")
    (run / "sensitive/encoder_path.json").write_text(json.dumps(str(tmp_path)))
    stated = {"local": False} | encoder
    edit_tensors(run / "release/reward_model.safetensors", lambda _, meta: meta["encoder"].update(stated))
    with pytest.raises(UserError, match=r"(is|encoder is): encoder=FOLDER"):
        load_text_reward(run)


def test_python_m_imports_from_the_working_folder_only_what_is_named(tiny_run, tmp_path):
    for module in ("typing", "ast", "random", "numpy", "mujoco", "pathlib"):
        (tmp_path / f"{module}.py").write_text("raise SystemExit('imported by accident')")
    command = [sys.executable, "-m", "pdmbrl", "evaluate", f"run={tiny_run}", "episodes=1", f"env={ENV}"]
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    result = subprocess.run(command, capture_output=True, text=True, env=variables, check=False)
    assert (result.returncode, ENV in result.stdout) == (0, True), result.stderr
