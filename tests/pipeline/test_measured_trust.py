"""The measured error in a whole run: what is published, and the fall back to the prior."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import pdmbrl
from pdmbrl.common.compute import Compute
from pdmbrl.methods import method_named
from pdmbrl.pipeline.policy_stage import PolicyStage
from pdmbrl.pipeline.problems import problem_of
from pdmbrl.runs.folder import RunFolder
from pdmbrl.stages.shared.released import ReleasedWorld
from tests.tiny_runs import TINY_POLICY, TINY_PRIOR, UNSAMPLED, run_train, train_tiny

DATA = ("dataset=demo-400", "privacy.epsilon=8", "task_size=large", *TINY_PRIOR, *UNSAMPLED)
UNTRAINED = (*DATA, "model.rounds=1", "model.learning_rate=1e-6", "model.hidden=[8]")


def settings(run: Path) -> dict:
    return json.loads((run / "release" / "config.json").read_text())


@pytest.fixture(scope="module")
def useless(tmp_path_factory: pytest.TempPathFactory) -> pdmbrl.TrainResult:
    return run_train(tmp_path_factory.mktemp("trust") / "run", *UNTRAINED)


def test_a_model_that_cannot_help_leaves_the_prior_as_the_policy_and_says_so(
    useless: pdmbrl.TrainResult,
) -> None:
    assert (settings(useless.out)["falls_back_to_prior"], settings(useless.out)["policy"]) == (True, None)
    assert "the policy is the private clone" in " ".join(useless.statement.split())
    observations = pdmbrl.load_trajectories("demo-2-seed3").observations
    world = ReleasedWorld.read(RunFolder.open(useless.out), None).release
    np.testing.assert_allclose(
        pdmbrl.load_policy(useless.out).predict(observations)[0],
        world.behaviour.actions(torch.tensor(observations)),
        atol=1e-6,
    )


def test_any_policy_key_overrules_the_fall_back(useless: pdmbrl.TrainResult, tmp_path: Path) -> None:
    again = run_train(tmp_path / "run", f"from={useless.out}", *TINY_POLICY)
    assert settings(again.out)["falls_back_to_prior"] is False
    assert pdmbrl.load_policy(again.out).actor is not None
    assert "private clone" not in again.statement


def test_a_reward_of_ones_own_is_never_dropped(useless: pdmbrl.TrainResult, tmp_path: Path) -> None:
    world = ReleasedWorld.read(RunFolder.open(useless.out), None).release
    problem = problem_of(world.simulator.spaces, world.simulator.horizon, has_env=True, task_size="large")
    stage = PolicyStage(method_named("private"), problem, pdmbrl.PolicyConfig(), 0, Compute())
    assert stage.recipe(world) is None
    assert stage.recipe(world, own_reward=True) is not None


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
