import errno
import json
import math
import os
import shutil
import stat
from pathlib import Path

import pytest
import torch

from pdmbrl.common.errors import UserError
from pdmbrl.runs.folder import RunFolder


@pytest.fixture
def folder(tmp_path: Path) -> RunFolder:
    return RunFolder.create(tmp_path / "run")


def flip_a_byte(path: Path) -> None:
    data = bytearray(path.read_bytes())
    data[-1] ^= 1
    path.write_bytes(data)


def test_a_new_run_has_an_empty_release_and_a_closed_sensitive_folder(folder: RunFolder) -> None:
    assert list(folder.release.iterdir()) == []
    assert stat.S_IMODE(folder.sensitive.stat().st_mode) == 0o700
    assert RunFolder.open(folder.path).run_id == folder.run_id


def test_nothing_is_overwritten(folder: RunFolder, tmp_path: Path) -> None:
    folder.save_checkpoint("run", {}, {})
    with pytest.raises(UserError, match="resume=true"):
        RunFolder.create(folder.path)
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "a.txt").write_text("mine")
    for used in (tmp_path / "notes", tmp_path / "notes" / "a.txt"):
        with pytest.raises(UserError, match="not an empty folder"):
            RunFolder.create(used)


def test_a_run_that_saved_nothing_can_be_started_again(folder: RunFolder) -> None:
    first_id = folder.run_id
    assert RunFolder.create(folder.path).run_id != first_id


def test_two_writers_are_kept_apart(folder: RunFolder) -> None:
    with folder.lock(), pytest.raises(UserError, match="Another process"):
        RunFolder.create(folder.path)


def test_a_published_release_opens_on_its_own(folder: RunFolder, tmp_path: Path) -> None:
    weights = torch.arange(6.0).view(2, 3)
    folder.publish_tensors("w.safetensors", {"w": weights, "view": weights.T}, {"size": 3})
    folder.publish_json("privacy.json", {"epsilon": math.inf})
    published = RunFolder.open(shutil.copytree(folder.release, tmp_path / "published"))
    tensors, meta = published.read_tensors("w.safetensors")
    assert torch.equal(tensors["view"], weights.T)
    assert meta == {"size": 3}
    assert published.read_json("privacy.json") == {"epsilon": "inf"}


def test_a_newer_format_is_refused(folder: RunFolder) -> None:
    (folder.release / "format.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(UserError, match="Upgrade pdmbrl"):
        RunFolder.open(folder.path)


def test_damage_falls_back_on_the_same_state_and_never_an_older_one(folder: RunFolder) -> None:
    for step in (1, 2):
        folder.save_checkpoint("model", {"w": torch.tensor([step])}, {"step": step})
    flip_a_byte(folder.sensitive / "model.checkpoint")
    restored = folder.load_checkpoint("model")
    assert restored is not None
    assert restored[1] == {"step": 2}
    with folder.lock():  # That repairs it.
        for copy in folder.sensitive.glob("model.checkpoint*"):
            flip_a_byte(copy)
    with pytest.raises(UserError, match="damaged"):
        folder.load_checkpoint("model")


def test_a_full_disk_keeps_the_last_checkpoint(folder: RunFolder, monkeypatch: pytest.MonkeyPatch) -> None:
    def no_space(descriptor: int) -> None:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    folder.save_checkpoint("model", {}, {"step": 1})
    monkeypatch.setattr(os, "fsync", no_space)
    with pytest.raises(UserError, match="disk or quota is full"):
        folder.save_checkpoint("model", {}, {"step": 2})
    assert folder.load_checkpoint("model") == ({}, {"step": 1})
    assert not list(folder.path.rglob("*.partial"))


def test_a_truncated_release_file_is_named(folder: RunFolder) -> None:
    folder.publish_tensors("w.safetensors", {"w": torch.ones(100)}, {})
    os.truncate(folder.release / "w.safetensors", 200)
    with pytest.raises(UserError, match=r"w\.safetensors is damaged"):
        folder.read_tensors("w.safetensors")
