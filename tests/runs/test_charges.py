"""The ledger charges every set of noised values that anyone could have seen, once, and nothing else."""

import errno
import json
import os
import shutil
import signal
import stat
from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from pdmbrl import UserError
from pdmbrl.config.ledger import LedgerConfig
from pdmbrl.config.reward import RewardConfig, RewardPrivacy
from pdmbrl.models.reward import REWARD_FILE
from pdmbrl.pipeline.ledger import read_ledger
from pdmbrl.pipeline.reward import learn_reward
from pdmbrl.privacy.budget import Budget
from pdmbrl.runs.journal import Journal
from tests.tiny_runs import train_tiny

REFUSED = "cannot go on"


class Training:
    stage, product, dataset = "dynamics", "world_model.safetensors", "demo-50"

    def run(self, out, resume=False):
        return train_tiny(out, "stage=model", f"resume={resume}")

    def ledger(self, **keys):
        return read_ledger(LedgerConfig(dataset=self.dataset, **keys))


class Reward(Training):
    stage, product = "reward", REWARD_FILE

    def __init__(self, folder, method):
        self.dataset, self.method = str(folder / "pairs.npz"), method
        rng = np.random.default_rng(0)
        a, b = rng.normal(size=(2, 200, 2))
        np.savez(self.dataset, features_a=a, features_b=b, label=rng.integers(0, 2, 200))

    def run(self, out, resume=False):
        rounds = 4 if self.method == "dp_sgd" else None
        privacy = RewardPrivacy(8.0)
        return learn_reward(
            RewardConfig(self.dataset, str(out), self.method, privacy, rounds=rounds, resume=resume)
        )


@pytest.fixture(params=["train", "dp_sgd"])
def job(request, tmp_path):
    return Training() if request.param == "train" else Reward(tmp_path, request.param)


def charges(job):
    return [run.epsilon for run in job.ledger().runs]


def stop_at(job, out, step, resume=False):
    """Run until the job's main stage has saved this round."""
    save = Journal.save

    def save_and_stop(journal, done, *rest):
        save(journal, done, *rest)
        if done == step and (out / "sensitive" / f"{job.stage}.checkpoint").exists():
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Journal, "due", lambda _: True)
        patch.setattr(Journal, "save", save_and_stop)
        with pytest.raises(KeyboardInterrupt):
            job.run(out, resume)


def delete(out, *patterns):
    for path in [path for pattern in patterns for path in out.glob(pattern)]:
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def fail(error):
    def failing(*_, **__):
        raise error

    return failing


def test_no_noise_is_drawn_again_for_a_deleted_checkpoint(job, tmp_path):
    job.run(whole := tmp_path / "whole")
    names = {path.stem for path in whole.glob("sensitive/*.checkpoint")} - {"run", "reward_run"}
    assert len(names) >= 3
    for number, lost in enumerate([*([name] for name in names), names]):
        out = shutil.copytree(whole, tmp_path / str(number))
        delete(out, "release/*", "tensorboard/*", *(f"sensitive/{name}.checkpoint*" for name in lost))
        if "parts" in names and not {"plan", "parts"} & {*lost}:  # A finished stage needs only its part.
            job.run(out, resume=True)
            assert len({(run / "release" / job.product).read_bytes() for run in (out, whole)}) == 1
            continue
        with pytest.raises(UserError, match=REFUSED):
            job.run(out, resume=True)
        assert not list(out.glob("release/*"))
    assert charges(job) == [8]


def test_a_folder_emptied_of_all_but_its_name_is_a_new_run(job, tmp_path):
    job.run(out := tmp_path / "run")
    delete(out, "release/*", "tensorboard/*", "sensitive/*.checkpoint*")
    job.run(out, resume=True)
    assert charges(job) == [8, 8]


def test_a_deleted_model_comes_back_as_it_was(job, tmp_path):
    model = job.run(tmp_path / "run").out / "release" / job.product
    before = model.read_bytes()
    model.unlink()
    job.run(tmp_path / "run", resume=True)
    assert (model.read_bytes(), charges(job)) == (before, [8])


def test_of_two_copies_only_the_one_that_went_on_first_can_finish(job, tmp_path):
    stop_at(job, first := tmp_path / "first", 2)
    second = shutil.copytree(first, tmp_path / "second")
    stop_at(job, second, 3, resume=True)
    with pytest.raises(UserError, match=REFUSED):
        job.run(first, resume=True)
    job.run(second, resume=True)
    assert charges(job) == [8]


def test_a_copy_that_is_overtaken_while_it_runs_shows_nothing_more(job, tmp_path, monkeypatch):
    stop_at(job, first := tmp_path / "first", 2)
    second, save = shutil.copytree(first, tmp_path / "second"), Journal.save

    def overtaken(*arguments):
        monkeypatch.setattr(Journal, "save", save)
        job.run(second, resume=True)
        shown.extend(path.read_bytes() for path in sorted(first.glob("tensorboard/*/*")))
        save(*arguments)

    shown = []
    monkeypatch.setattr(Journal, "save", overtaken)
    with pytest.raises(UserError, match=REFUSED):
        job.run(first, resume=True)
    assert [path.read_bytes() for path in sorted(first.glob("tensorboard/*/*"))] == shown


@pytest.mark.parametrize("finished", [False, True])
def test_another_home_enters_the_run_and_the_first_still_accepts_it(job, tmp_path, monkeypatch, finished):
    stop_at(job, out := tmp_path / "run", 2)
    stale = shutil.copytree(out, tmp_path / "stale")
    if finished:
        job.run(out, resume=True)
    with monkeypatch.context() as patch:
        patch.setenv("PDMBRL_HOME", str(tmp_path / "other"))
        job.run(out, resume=True)
        with pytest.raises(UserError, match=REFUSED):
            job.run(stale, resume=True)
        assert charges(job) == [8]
    (out / "release" / job.product).unlink()
    job.run(out, resume=True)
    assert charges(job) == [8]


def test_an_entry_without_marks_still_guards_its_run(job, tmp_path, pdmbrl_home):
    stop_at(job, out := tmp_path / "run", 2)
    (path,) = pdmbrl_home.glob("ledger/*.json")
    stored = json.loads(path.read_text())
    for run in stored["runs"].values():
        del run["checkpoints"], run["holder"]
    for lost in ("plan", job.stage):
        path.write_text(json.dumps(stored))
        delete(copy := shutil.copytree(out, tmp_path / lost), f"sensitive/{lost}.checkpoint*")
        with pytest.raises(UserError, match=REFUSED):
            job.run(copy, resume=True)
    job.run(out, resume=True)
    assert charges(job) == [8]


@pytest.mark.parametrize("job", ["train", "dp_sgd", "rr"], indirect=True)
def test_a_disk_that_fills_at_any_write_costs_one_run(job, tmp_path, monkeypatch):
    for failing in count():
        writes, out = count(), tmp_path / f"run{failing}"
        monkeypatch.setenv("PDMBRL_HOME", str(tmp_path / f"home{failing}"))

        def fsync(descriptor, writes=writes, failing=failing):
            if stat.S_ISREG(os.fstat(descriptor).st_mode) and next(writes) >= failing:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        monkeypatch.setattr(os, "fsync", fsync)
        try:
            job.run(out)
            break
        except UserError as error:
            message = str(error)
        assert "disk or quota is full" in message
        if any(path.stat().st_size for name in ("release/*", "tensorboard/*/*") for path in out.glob(name)):
            assert charges(job) == [8]
        monkeypatch.setattr(os, "fsync", lambda _: None)
        with suppress(UserError):  # The command is repeated first, which works unless the run has begun.
            job.run(out)
        job.run(out, resume=True)
        assert (job.ledger().epsilon, charges(job)) == (8, [8]), failing
    assert failing > 10


@pytest.mark.parametrize("error", [UserError("no"), RuntimeError(), KeyboardInterrupt()])
def test_a_failure_before_any_query_leaves_nothing(job, tmp_path, monkeypatch, pdmbrl_home, error):
    monkeypatch.setattr(Budget, "release_count", fail(error))
    with pytest.raises(type(error)):
        job.run(tmp_path / "first")
    assert not list(pdmbrl_home.glob("ledger/*.json"))
    before = job.ledger(cap=20, delta=1e-7)
    with pytest.raises(type(error)):
        job.run(tmp_path / "second")
    assert job.ledger() == before
    assert before.delta == 1e-7


def test_ctrl_c_during_calibration_leaves_nothing(job, tmp_path, monkeypatch):
    divide = Budget.divide
    with monkeypatch.context() as patch:
        patch.setattr(Budget, "divide", lambda *given: signal.raise_signal(signal.SIGINT) or divide(*given))
        with pytest.raises(KeyboardInterrupt):
            job.run(tmp_path / "run")
    assert charges(job) == []
    job.run(tmp_path / "run", resume=True)
    assert charges(job) == [8]


def test_a_failure_after_the_count_is_charged_for_each_count(job, tmp_path, monkeypatch, pdmbrl_home):
    monkeypatch.setattr(Budget, "divide", fail(UserError("too few")))
    for _ in range(2):
        with pytest.raises(UserError, match="too few"):
            job.run(tmp_path / "run", resume=True)
    assert job.ledger().epsilon == pytest.approx(2 * 0.02 * 8)
    assert [json.loads(path.read_text())["delta"] for path in pdmbrl_home.glob("ledger/*.json")] == [None]


def test_a_cap_that_refuses_the_plan_charges_its_count_once(job, tmp_path, monkeypatch):
    divide = Budget.divide
    with monkeypatch.context() as patch:
        patch.setattr(Budget, "divide", lambda *given: job.ledger(cap=1) and divide(*given))
        with pytest.raises(UserError, match="past its cap"):
            job.run(tmp_path / "run")
    assert charges(job) == [pytest.approx(0.02 * 8)]
    job.ledger(cap=10)
    job.run(tmp_path / "run", resume=True)
    assert charges(job) == [8]


def test_a_model_whose_data_is_gone_is_still_entered_in_another_home(tmp_path, monkeypatch):
    sample = Path(__file__).parents[2] / "data" / "pendulum_sample.csv"
    settings = (f"dataset={shutil.copy(sample, tmp_path)}", "env=Pendulum-v1", "stage=model")
    train_tiny(tmp_path / "run", *settings)
    (tmp_path / sample.name).unlink()
    monkeypatch.setenv("PDMBRL_HOME", str(tmp_path / "other"))
    train_tiny(tmp_path / "run", *settings, "resume=true")
    assert read_ledger(LedgerConfig(dataset=str(sample))).epsilon == 8


@pytest.mark.parametrize(
    ("units", "epsilon", "warns"),
    [(5, 1, True), (5, 8, True), (50, 0.1, True), (50, 8, False), (1000, 0.3, False)],
)
def test_too_few_units_are_warned_of_before_the_reservation(tmp_path, capsys, units, epsilon, warns):
    read_ledger(LedgerConfig(dataset=f"demo-{units}", cap=0.01))
    with pytest.raises(UserError, match="past its cap"):
        train_tiny(tmp_path, f"dataset=demo-{units}", f"privacy.epsilon={epsilon}")
    assert ("drown" in capsys.readouterr().err) == warns
