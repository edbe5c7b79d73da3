"""Steadying the prior, on a task where the way to put off a fall is known."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import pdmbrl
from pdmbrl.data.trajectories.dataset import Trajectories
from pdmbrl.methods import method_named, recipes
from pdmbrl.methods.problem import Cohort, Problem
from pdmbrl.runs.folder import RunFolder
from pdmbrl.runs.journal import Journal
from pdmbrl.world.released import ReleasedWorld
from pdmbrl.world.requests import requests

HORIZON, DRIFT, SCATTER = 100, 0.03, 0.3
# The first action pushes toward the cliff, the second away from it, and the third does nothing.
PUSH = np.array([0.2, -0.2, 0.0])
SMALL_MODEL = {"hidden": (8,), "rounds": 10, "batch_size": 16, "curvature": "gaussian"}


def slide(episodes, push=PUSH, drift=DRIFT, act=None, seed=0):
    """A place drifts to a cliff at 1. The logged actions are noise around 0, unless `act` gives them."""
    rng, places, steps = np.random.default_rng(seed), np.zeros(episodes), []
    for _ in range(HORIZON):
        seen = np.column_stack([places, rng.normal(size=episodes)]).astype(np.float32)
        actions = (SCATTER * rng.normal(size=(episodes, 3))).clip(-1, 1) if act is None else act(seen)
        places = places + drift + actions @ push + 0.03 * rng.normal(size=episodes)
        steps.append((seen, actions, np.column_stack([places, rng.normal(size=episodes)]), places > 1))
    seen, actions, reached, fallen = (np.stack(part, 1) for part in zip(*steps, strict=True))
    kept = np.cumsum(fallen, 1) - fallen == 0
    seen, actions, reached = (part[kept].astype(np.float32) for part in (seen, actions, reached))
    flags, offsets = np.ones(kept.sum(), bool), np.append(0, np.cumsum(kept.sum(1)))
    return Trajectories(seen, actions, flags.astype(np.float32), reached, flags, fallen[kept], offsets)


def train(out, data, **keys):
    config = pdmbrl.TrainConfig(
        out=str(out),
        task_size="large",
        horizon=HORIZON,
        action_low=-1.0,
        action_high=1.0,
        privacy=pdmbrl.TrainPrivacyConfig(epsilon=8.0, noise_seed=0),
        prior=pdmbrl.PriorConfig(hidden=(8,), rounds=60, batch_size=32),
        **keys,
    )
    with pytest.MonkeyPatch.context() as patch:
        # A `model.*` key would turn steadying off.
        patch.setattr("pdmbrl.methods.private.grown", lambda model, *_: replace(model, **SMALL_MODEL))
        return pdmbrl.train(config, data=data, termination_fn=lambda _, __, reached: reached[:, 0] > 1)


def world_of(run):
    return ReleasedWorld.read(RunFolder.open(run.out), None).world


@pytest.fixture(scope="module")
def steadied(tmp_path_factory):
    return train(tmp_path_factory.mktemp("steadied") / "run", slide(1000))


def test_the_policy_leans_away_from_the_cliff_and_lasts_longer_than_its_prior(steadied):
    policy, world = pdmbrl.load_policy(steadied.out), world_of(steadied)
    seen = slide(50, seed=1).observations

    def prior(observations):
        return world.prior_actions(torch.tensor(observations)).numpy()

    moved = policy.predict(seen)[0] - prior(seen)
    np.testing.assert_allclose(moved.mean(0), -0.03 * np.sign(PUSH), atol=0.015)
    assert np.abs(moved).max() < SCATTER / 6
    lengths = [slide(300, act=act, seed=2).lengths.mean() for act in (prior, lambda o: policy.predict(o)[0])]
    assert lengths[1] > 1.3 * lengths[0]


def test_the_release_says_what_its_policy_rests_on_and_charges_it(steadied):
    settings = json.loads((steadied.out / "release" / "config.json").read_text())
    assert settings["steadied_by"] == pytest.approx(SCATTER / 8, rel=0.25)
    assert (settings["falls_back_to_prior"], settings["policy"]) == (False, None)
    assert "not learned in the model" in " ".join(steadied.statement.split())
    assert {"falls", "fall_risk", "steadying", "steadying_check"} < {
        e.name for e in steadied.guarantee.events
    }


@pytest.mark.parametrize("stage", ["falls", "fall_risk", "steadying", "steadying_check"])
def test_a_run_that_stops_within_it_resumes_to_the_same_correction(steadied, tmp_path, monkeypatch, stage):
    save, found = Journal.save, []

    def stop(journal, *arguments):
        save(journal, *arguments)
        if journal._stage == stage:
            raise KeyboardInterrupt

    def stop_at_the_dynamics(_, __, world, *rest):
        found.append(world.steadying)
        raise KeyboardInterrupt

    monkeypatch.setattr(Journal, "save", stop)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "run", slide(1000))
    monkeypatch.undo()
    monkeypatch.setattr("pdmbrl.world.fitting.WorldFitter._fit_dynamics", stop_at_the_dynamics)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "run", slide(1000), resume=True)
    torch.testing.assert_close(found[0].state_dict(), world_of(steadied).steadying.state_dict())


def test_actions_that_do_nothing_earn_no_correction(tmp_path):
    assert world_of(train(tmp_path / "run", slide(1000, push=0 * PUSH), stage="model")).steadying is None


@pytest.mark.parametrize(
    "data",
    [slide(1000, drift=0.005), replace(slide(1000), rewards=-slide(1000).rewards)],
    ids=["many episodes last", "ending soon pays"],
)
def test_the_dynamics_take_its_rounds_where_it_is_not_called_for(tmp_path, data):
    run = train(tmp_path / "run", data, stage="model")
    world, folder = world_of(run), RunFolder.open(run.out)
    assert world.steadying is None
    for stage in ("fall_risk", "steadying"):
        assert (
            folder.load_checkpoint(stage)[0]["weights"].shape
            == folder.load_checkpoint("dynamics")[0]["weights"].shape
        )


def test_it_takes_budget_from_the_dynamics_alone_and_only_where_it_may_help():
    hopper = Problem(11, 3, True, has_env=True, knows_termination=True, may_terminate=True, horizon=1000)

    def shares(problem=hopper, epsilon=8.0, **model):
        settings = pdmbrl.ModelConfig(**model), pdmbrl.PriorConfig()
        recipe = recipes.world_recipe(method_named("private"), problem, Cohort(1000, epsilon), *settings)
        return {request.name: request.share for request in requests(recipe)}

    with_it, without = shares(), shares(rounds=100)
    assert "steadying" in with_it.keys() - without.keys()
    assert with_it["prior"] == without["prior"]
    assert sum(with_it.values()) == pytest.approx(sum(without.values()))
    assert "steadying" not in shares(epsilon=1.0)
    for change in ({"may_terminate": False}, {"has_reward": False}, {"task_size": "small"}):
        assert "steadying" not in shares(replace(hopper, **change))
