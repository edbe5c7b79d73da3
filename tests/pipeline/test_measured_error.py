"""The measured error in a whole run, and what is published of it."""

import json
from pathlib import Path

import numpy as np

import pdmbrl
from pdmbrl.loading.released_world import ReleasedWorld
from pdmbrl.runs.folder import RunFolder
from tests.tiny_runs import TINY_POLICY, TINY_PRIOR, UNSAMPLED, run_train, train_tiny

DATA = ("dataset=demo-400", "privacy.epsilon=8", *TINY_PRIOR, *UNSAMPLED)


def settings(run: Path) -> dict:
    return json.loads((run / "release" / "config.json").read_text())


def test_draws_around_several_members(tmp_path: Path) -> None:
    run = train_tiny(tmp_path / "run", "model.draws=2", "model.snapshots=2").out
    assert ReleasedWorld.read(RunFolder.open(run), None).world.dynamics.network.members == 16


def test_the_published_error_is_that_on_fresh_trajectories_and_is_charged(tmp_path: Path) -> None:
    keys = ("model.rounds=40", "model.hidden=[16]", "model.batch_size=16", "privacy.noise_seed=0")
    result = run_train(tmp_path / "run", *DATA, *keys, "stage=model")
    world, fresh = pdmbrl.load_world_model(result.out), pdmbrl.load_trajectories("demo-100-seed3")
    scales = ReleasedWorld.read(RunFolder.open(result.out), None).world.targets.scale.numpy()
    step, error = world.step(fresh.observations, fresh.actions), settings(result.out)["model_error"]
    # The angle's columns are put back on their circle by a step, so the speed and the reward are compared.
    misses = [(step.next_observations - fresh.next_observations)[:, 2], step.rewards - fresh.rewards]
    np.testing.assert_allclose(
        error["columns"][2:], np.abs(misses).mean(1) / scales[2:], rtol=0.2, atol=3 * error["column_noise"]
    )
    assert f"off by {np.mean(error['columns']):.1%}" in " ".join(result.statement.split())
    assert "model_error" in [event.name for event in result.guarantee.events]


def test_mobile_runs_and_is_not_private(tmp_path: Path) -> None:
    sizes = ("dataset=demo-20", "model.rounds=10", "model.hidden=[8]", *TINY_POLICY)
    result = run_train(tmp_path / "run", "method=mobile", *sizes)
    assert not result.guarantee.private
    assert settings(result.out)["policy"]["penalty"] == "value"
    assert np.isfinite(pdmbrl.load_policy(result.out).predict([1.0, 0.0, 0.0])[0]).all()
