"""A damaged or oversized release gets one message, with checksums and without."""

import hashlib
import json
import math
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from pdmbrl import EvaluateConfig, UserError, evaluate, load_policy, load_reward_model
from pdmbrl.config import limits
from pdmbrl.runs import files
from pdmbrl.runs.folder import RunFolder
from tests.releases import drop_checksums, edit_json, edit_tensors, stranger_copy

POLICY, WORLD = "policy.safetensors", "world_model.safetensors"
NO_WEIGHTS = {"elementwise_affine": False}


def own_actor(first_layer):
    def change(tensors, meta):
        del tensors["actor.weights"]
        tensors["actor.layers.1.weight"] = torch.ones(1, 3)
        last = {"kind": "Linear", "in_features": 3, "out_features": 1, "bias": False}
        meta["actor"] = {"layers": [first_layer, last]}

    return change


def vast_own_dynamics(_, meta):
    module = {"members": 1, "parameters": {"w": [10**7] * 16}, "constants": {}, "outputs": []}
    meta["parts"]["dynamics"] = {"own_network": module}


def finding(values, tensor):
    def change(tensors, meta):
        tensors["finding.values"], meta["parts"]["finding"] = tensor, values

    return change


TENSOR_DAMAGE = {
    "nan": (POLICY, lambda t, _: t["actor.weights"][3:4].fill_(math.nan)),
    "zeroed weights": (POLICY, lambda t, _: t["actor.weights"][:16].zero_()),
    "zero scale": (WORLD, lambda t, _: t["scales.targets.scale"][1:2].zero_()),
    "zeroed whitening": (WORLD, lambda t, _: t["dynamics.whitening"].zero_()),
    "zeroed bounds": (POLICY, lambda t, _: t["actions.high"].zero_()),
    "shape": (POLICY, lambda t, _: t.update({"observations.scale": torch.ones(3, 1)})),
    "type": (POLICY, lambda t, _: t.update({"actor.weights": t["actor.weights"].long()})),
    "missing tensor": (POLICY, lambda t, _: t.pop("observations.centre")),
    "missing field": (WORLD, lambda _, m: m["parts"]["lengths"].pop("horizon")),
    "mistyped field": (POLICY, lambda _, m: m.update(reach="1")),
    "activation": (POLICY, lambda _, m: m["actor"].update(activation="tanh")),
    "members": (WORLD, lambda _, m: m["parts"]["dynamics"]["network"].update(members=10**9)),
    "width": (POLICY, lambda _, m: m["actor"].update(sizes=[3, 10**6, 10**6, 2])),
    "depth": (POLICY, lambda _, m: m["actor"].update(sizes=[3, *[1] * 1000, 2])),
    "dimensions": (WORLD, lambda _, m: m["spaces"].update(observation_dim=10**6)),
    "weights that are not there": (POLICY, lambda _, m: m["actor"].update(sizes=[3, 15_000, 15_000, 2])),
    "sizes that overflow": (WORLD, vast_own_dynamics),
    "another network's inputs": (
        WORLD,
        lambda _, m: m["parts"].update(start={"network": m["parts"]["dynamics"]["network"]}),
    ),
    "bounds past float32": (WORLD, lambda _, m: m["spaces"].update(action_high=[1e300])),
    "no scales": (WORLD, lambda t, _: t.pop("scales.targets.centre")),
    "a tensor of no part": (WORLD, lambda t, _: t.update({"stray.values": torch.ones(1)})),
    "a finding that is not finite": (WORLD, finding({"value": math.inf}, torch.ones(1))),
    "a finding's tensor that is not finite": (WORLD, finding({}, torch.tensor([math.nan]))),
    "a finding's tensor of another type": (WORLD, finding({}, torch.ones(1).long())),
    "too many parts": (WORLD, lambda _, m: m["parts"].update({f"part_{n}": {} for n in range(100)})),
    "too little whitening": (WORLD, lambda t, _: t.update({"dynamics.whitening": torch.eye(2)})),
    "horizon": (WORLD, lambda _, m: m["parts"]["lengths"].update(horizon=limits.MAX_HORIZON + 1)),
    "norm over rows": (POLICY, own_actor({"kind": "LayerNorm", "normalized_shape": [2, 3], **NO_WEIGHTS})),
    "negative eps": (
        POLICY,
        own_actor({"kind": "LayerNorm", "normalized_shape": [3], "eps": -9, **NO_WEIGHTS}),
    ),
    "no way to start": (WORLD, lambda _, m: m["spaces"].update(env_id=None)),
}
JSON_DAMAGE = {
    "smaller epsilon": ("privacy.json", lambda p: p.update(epsilon=0.1)),
    "nan epsilon": ("privacy.json", lambda p: p.update(epsilon=math.nan)),
    "a word for a flag": ("privacy.json", lambda p: p.update(private="false")),
    "private against its reasons": ("privacy.json", lambda p: p.update(reasons=["seeded"])),
    "escape code": ("privacy.json", lambda p: p.update(private=False, reasons=["\x1b[2J"])),
    "events": ("privacy.json", lambda p: p.update(events=p["events"] * 10_000)),
    "rounds": ("privacy.json", lambda p: p["events"][-1].update(rounds=10**12)),
    "env": ("config.json", lambda c: c.update(env=["Pendulum-v1"])),
    "frame skip": ("config.json", lambda c: c.update(env_settings={"frame_skip": 101})),
    "render size": ("config.json", lambda c: c.update(env_settings={"width": 10**9})),
    "render mode": ("config.json", lambda c: c.update(env_settings={"render_mode": 1})),
    "no env": ("config.json", lambda c: c.pop("env")),
}


@pytest.fixture
def early(tiny_run, tmp_path):
    return stranger_copy(tiny_run, tmp_path / "early")


def assert_refused(release, name):
    with pytest.raises(UserError, match=f"{name} is damaged") as refusal:
        evaluate(EvaluateConfig(release, episodes=1))
    assert str(refusal.value).isprintable()


@pytest.mark.parametrize(("name", "change"), TENSOR_DAMAGE.values(), ids=TENSOR_DAMAGE)
def test_damaged_models(early, name, change):
    edit_tensors(early / name, change)
    assert_refused(early, name)


@pytest.mark.parametrize(("name", "change"), JSON_DAMAGE.values(), ids=JSON_DAMAGE)
def test_damaged_json(early, name, change):
    edit_json(early / name, change)
    assert_refused(early, name)


@pytest.mark.parametrize("name", ["config.json", "privacy.json", "format.json", POLICY, WORLD])
def test_files_that_are_not_what_they_are_called(early, name):
    whole = (early / name).read_bytes()
    for content in (b"", whole[: len(whole) // 2], bytes(len(whole)), b"[" * 100_000, b"[]", b"\xff\xfe\xfd"):
        (early / name).write_bytes(content)
        assert_refused(early, name)


def test_a_file_past_its_size_is_refused_unread(early):
    os.truncate(early / POLICY, 1 << 32)
    assert_refused(early, POLICY)
    os.truncate(early / "format.json", 1 << 32)
    with pytest.raises(UserError, match="past the limit"):
        load_policy(early)


def test_checking_a_release_does_not_import_torchs_compiler(tiny_run):
    """Some operations on the meta device do, which would add a second to every command."""
    code = "import sys, pdmbrl; pdmbrl.load_policy(sys.argv[1]); assert 'torch._dynamo' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, tiny_run], check=True)


def test_json_nests_up_to_its_limit():
    deepest = "[" * limits.MAX_JSON_NESTING + "]" * limits.MAX_JSON_NESTING
    assert files.parse_json(deepest) == json.loads(deepest)
    with pytest.raises(ValueError, match="nested"):
        files.parse_json(f"[{deepest}]")


@pytest.mark.parametrize(
    "change",
    [
        lambda t, _: t["scale"].zero_(),
        lambda _, m: m.update(hidden=[10**9]),
        lambda _, m: m.update(provenance={"source": "queries"}),
        lambda _, m: m.update(items=["one"]),
    ],
)
def test_damaged_rewards(tmp_path, change):
    release = stranger_copy(Path(__file__).parents[1] / "promises/v1/rewards/network", tmp_path / "reward")
    load_reward_model(release)
    edit_tensors(release / "reward_model.safetensors", change)
    with pytest.raises(UserError, match="is damaged"):
        load_reward_model(release)


def test_checksums_cover_every_file_and_catch_one_bit(tiny_run, tmp_path):
    release = shutil.copytree(tiny_run / "release", tmp_path / "release")
    contents = {path.name: path.read_bytes() for path in release.iterdir()}
    stated = json.loads(contents.pop("format.json"))
    assert stated["sha256"] == {name: hashlib.sha256(data).hexdigest() for name, data in contents.items()}
    for name, data in contents.items():
        (release / name).write_bytes(data[:-4] + bytes([data[-4] ^ 1]) + data[-3:])
        assert_refused(release, name)
        (release / name).write_bytes(data)


@pytest.mark.parametrize("writes", range(3))
def test_a_crash_while_a_file_is_replaced_leaves_a_whole_release(tmp_path, monkeypatch, writes):
    folder, write, allowed = RunFolder.create(tmp_path / "run"), files.write_atomically, iter(range(writes))
    folder.publish_text("a.txt", "old")

    def crashing(path, data):
        next(allowed)
        write(path, data)

    with monkeypatch.context() as patch, pytest.raises(StopIteration):  # noqa: PT012
        patch.setattr(files, "write_atomically", crashing)
        folder.publish_text("a.txt", "new")
    folder.publish_text("b.txt", "later")
    folder.verify()
    assert folder.read_bytes("a.txt") == (b"new" if writes == 2 else b"old")
    folder.publish_text("a.txt", "new")
    (folder.release / "a.txt").write_text("old")
    with pytest.raises(UserError, match="checksum"):
        folder.verify()


def test_a_run_that_began_without_checksums_gets_them_for_all_its_files(tmp_path):
    folder = RunFolder.create(tmp_path / "run")
    folder.publish_text("adapter/a.txt", "early")
    drop_checksums(folder.release)
    folder.publish_text("b.txt", "late")
    assert sorted(json.loads((folder.release / "format.json").read_text())["sha256"]) == [
        "adapter/a.txt",
        "b.txt",
    ]
