import subprocess
import sys
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

import pdmbrl
from pdmbrl import ExportConfig, UserError, export_policy, load_policy

# From typical states to ones far outside the data, where the scalers and bounds clamp.
OBSERVATIONS = (np.random.default_rng(0).normal(size=(64, 3)) * np.geomspace(0.1, 1e3, 64)[:, None]).astype(
    "f"
)

WITHOUT_PDMBRL = """
import sys
sys.modules["pdmbrl"] = None
import numpy, torch
observations = torch.from_numpy(numpy.load("observations.npy"))
policies = torch.export.load("a.pt2").module(), torch.jit.load("b.pt")
for policy in policies:
    assert policy(observations[:1]).shape == (1, 1)
numpy.save("actions.npy", [policy(observations).numpy() for policy in policies])
"""


def assert_no_local_path(content: bytes) -> None:
    for path in (Path(pdmbrl.__file__).parent, sys.prefix):
        assert str(path).encode() not in content


def test_onnx_matches_under_onnxruntime(tiny_run: Path, tmp_path: Path) -> None:
    result = export_policy(ExportConfig(tiny_run, out=tmp_path / "new folder"))
    assert sorted(path.name for path in result.out.parent.iterdir()) == [
        "policy.onnx",
        "privacy.json",
        "schema.json",
        "statement.txt",
    ]
    assert result.statement.read_text() == (tiny_run / "release" / "statement.txt").read_text()
    assert_no_local_path(result.out.read_bytes())
    session = onnxruntime.InferenceSession(result.out.read_bytes())
    for batch in (OBSERVATIONS, OBSERVATIONS[:1]):
        (actions,) = session.run(["actions"], {"observations": batch})
        np.testing.assert_allclose(actions, load_policy(tiny_run).predict(batch)[0], rtol=0, atol=1e-5)
        assert np.abs(actions).max() <= 2


def test_torch_files_run_without_pdmbrl(tiny_run: Path, tmp_path: Path) -> None:
    for name in ("a.pt2", "b.pt"):
        with zipfile.ZipFile(export_policy(ExportConfig(tiny_run, "torch", tmp_path / name)).out) as archive:
            assert_no_local_path(b"".join(map(archive.read, archive.namelist())))
    np.save(tmp_path / "observations.npy", OBSERVATIONS)
    subprocess.run([sys.executable, "-c", WITHOUT_PDMBRL], cwd=tmp_path, check=True)
    for actions in np.load(tmp_path / "actions.npy"):
        np.testing.assert_allclose(actions, load_policy(tiny_run).predict(OBSERVATIONS)[0], rtol=0, atol=1e-5)


def test_nothing_is_overwritten_or_misnamed(tiny_run: Path, tmp_path: Path) -> None:
    (tmp_path / "statement.txt").write_text("another run's")
    with pytest.raises(UserError, match="nothing is overwritten"):
        export_policy(ExportConfig(tiny_run, out=tmp_path))
    with pytest.raises(UserError, match="Add format=torch"):
        export_policy(ExportConfig(tiny_run, out=tmp_path / "policy.pt"))
    assert [path.name for path in tmp_path.iterdir()] == ["statement.txt"]


def test_stable_baselines3_evaluates_our_policy(tiny_run: Path) -> None:
    env = Monitor(gym.make("Pendulum-v1"))
    returns, lengths = evaluate_policy(load_policy(tiny_run), env, 2, return_episode_rewards=True)
    assert lengths == [200, 200]
    assert all(-3300 < value < 0 for value in returns)
