"""An improved clone is exported, estimated and reported like any other policy."""

import numpy as np
import onnxruntime
import pytest
import torch

import pdmbrl
from tests.made_effects import PLACES, by_place, mixed, settings_of, train_on, write_log

LOGS = {"numbers": mixed, "a large category": by_place}


@pytest.fixture(scope="module", params=LOGS)
def made(request):
    return LOGS[request.param]


@pytest.fixture(scope="module")
def run(made, tmp_path_factory):
    run = train_on(tmp_path_factory.mktemp("improved") / "run", made(), "policy.choice=improved")
    assert settings_of(run)["chosen"] == "improved"
    return run


def exported(path):
    if path.suffix == ".onnx":
        session = onnxruntime.InferenceSession(path)
        return lambda rows: session.run(["actions"], {"observations": rows})[0]
    module = torch.jit.load(path) if path.suffix == ".pt" else torch.export.load(path).module()
    return lambda rows: module(torch.from_numpy(rows)).numpy()


@pytest.mark.parametrize(("name", "kind"), [("a.onnx", "onnx"), ("b.pt2", "torch"), ("c.pt", "torch")])
def test_every_export_acts_as_predict_does(run, tmp_path, name, kind):
    policy, rng = pdmbrl.load_policy(run), np.random.default_rng(0)
    # Also far outside the logs, and at places that they never held.
    columns = rng.normal(size=200) * np.geomspace(0.1, 100, 200), rng.integers(-1, PLACES + 2, 200)
    rows = np.column_stack(columns[: policy.observation_dim]).astype(np.float32)
    expected = policy.predict(rows)[0].astype(float)
    assert len(np.unique(expected[:, 1])) > 1
    act = exported(pdmbrl.export_policy(pdmbrl.ExportConfig(run, kind, tmp_path / name)).out)
    np.testing.assert_allclose(act(rows), expected, atol=1e-4)
    np.testing.assert_allclose(act(rows[:1]), expected[:1], atol=1e-4)


def test_an_estimate_finds_its_gain_and_the_report_shows_that(made, run, tmp_path):
    later = write_log(tmp_path / "later.parquet", made(3000, seed=1))
    privacy = {"epsilon": 8, "noise_seed": 0}
    found = pdmbrl.estimate(pdmbrl.EstimateConfig(run, str(later), privacy, out=tmp_path / "estimate"))
    assert found.verdict == "better"
    page = pdmbrl.report(pdmbrl.ReportConfig(run, tmp_path / "page.html", found.out)).out.read_text("utf-8")
    assert "Verdict: better" in page
    assert "moved towards the actions that gained most" in page
