"""Steadying and selecting, on tasks where the better action is known, and the rounds that they borrow."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import pdmbrl
from pdmbrl.data.trajectories.dataset import Trajectories
from pdmbrl.methods import lending, method_named, recipes
from pdmbrl.methods.problem import Cohort, Problem
from pdmbrl.models.loading import StoredWorld
from pdmbrl.privacy.fedavg import FedAvg
from pdmbrl.runs.folder import RunFolder
from pdmbrl.runs.journal import Journal
from pdmbrl.runs.tensors import decode, encode
from pdmbrl.world.released import ReleasedWorld
from pdmbrl.world.requests import requests

HORIZON, DRIFT, SCATTER = 100, 0.03, 0.3
# The first action pushes toward the cliff, the second away from it, and the third does nothing.
PUSH = np.array([0.2, -0.2, 0.0])
SMALL_MODEL = {"hidden": (8,), "rounds": 200, "batch_size": 16, "curvature": "gaussian"}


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


def falls(observations, actions, reached):
    return reached[:, 0] > 1


def train(out, data, termination_fn=falls, command=(pdmbrl.train, pdmbrl.TrainConfig), **keys):
    bounds = {} if "env" in keys else {"action_low": -1.0, "action_high": 1.0}
    config = command[1](
        out=str(out),
        task_size="large",
        horizon=HORIZON,
        **bounds,
        privacy=pdmbrl.TrainPrivacyConfig(epsilon=8.0, noise_seed=0),
        prior=pdmbrl.PriorConfig(hidden=(8,), rounds=60, batch_size=32),
        **keys,
    )
    with pytest.MonkeyPatch.context() as patch:
        # A `model.*` key would turn lending off.
        patch.setattr("pdmbrl.methods.private.grown", lambda model, *_: replace(model, **SMALL_MODEL))
        return command[0](config, data=data, termination_fn=termination_fn)


def world_of(run):
    return ReleasedWorld.read(RunFolder.open(run.out), None).world


@pytest.fixture(scope="module")
def steadied(tmp_path_factory):
    return train(tmp_path_factory.mktemp("steadied") / "run", slide(1000))


@pytest.fixture
def rounds(monkeypatch):
    """The size of the network that took each round of the dynamics' plan, in the order of the queries."""
    taken, noised_sum = [], FedAvg.noised_sum

    def record(trainer, network, objective, index):
        if trainer.plan.name == "dynamics":
            taken.append((index, network.sizes[-1]))
        return noised_sum(trainer, network, objective, index)

    monkeypatch.setattr(FedAvg, "noised_sum", record)
    return taken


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
    assert settings["lent_rounds"] == 180
    assert "was not learned in it" in " ".join(steadied.statement.split())
    assert {"falls", "steadying_check"} < {e.name for e in steadied.guarantee.events}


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


def test_a_resumed_run_never_takes_rounds_that_another_network_had(tmp_path, monkeypatch, rounds):
    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("pdmbrl.world.trust.measure_error", stop)
        with pytest.raises(KeyboardInterrupt):
            train(tmp_path / "run", slide(1000), stage="model")
    # As if a later recipe lent fewer rounds.
    monkeypatch.setattr(lending, "_SLOPE", replace(lending._SLOPE, rounds=100))
    with pytest.raises(pdmbrl.UserError, match="another version"):
        train(tmp_path / "run", slide(1000), stage="model", resume=True)
    assert [index for index, _ in rounds] == list(range(200))


@pytest.mark.parametrize("faulty", [None, "steadying"])
def test_the_audit_probes_a_network_whose_rounds_lie_between_others(tmp_path, monkeypatch, faulty):
    honest = FedAvg.clipped_sum

    def clipped_sum(trainer, *arguments):
        return honest(trainer, *arguments) * (20 if faulty and trainer.label == faulty else 1)

    monkeypatch.setattr(FedAvg, "clipped_sum", clipped_sum)
    command, keys = (pdmbrl.audit, pdmbrl.AuditConfig), {"membership": False, "canaries": 100}
    findings = " ".join(train(tmp_path, slide(1000), command=command, **keys).findings)
    assert "One unit moves `dynamics` by 20" in findings if faulty else not findings


def test_actions_that_do_nothing_earn_no_correction_and_no_round_is_used_twice(tmp_path, rounds):
    assert world_of(train(tmp_path / "run", slide(1000, push=0 * PUSH), stage="model")).steadying is None
    assert rounds == list(enumerate([1] * 60 + [3] * 120 + [6] * 20))


@pytest.mark.parametrize("reach", [-0.5, 1e30])
def test_a_strangers_correction_of_another_size_is_refused(steadied, reach):
    tensors, meta = decode((steadied.out / "release" / "world_model.safetensors").read_bytes())
    with pytest.raises(ValueError, match="reach"):
        StoredWorld.decode(encode(tensors | {"steadying.reach": torch.tensor(reach)}, meta))


@pytest.mark.parametrize(
    "data",
    [slide(1000, drift=0.005), replace(slide(1000), rewards=-slide(1000).rewards)],
    ids=["many episodes last", "ending soon pays"],
)
def test_the_dynamics_keep_their_rounds_where_steadying_is_not_called_for(tmp_path, data, rounds):
    assert world_of(train(tmp_path / "run", data, stage="model")).steadying is None
    assert rounds == list(enumerate([6] * 200))


def habits(slopes, earnings, wiggles, luck=1.0):
    """Pendulum's spaces. Each episode follows one behaviour, which has its own reward for every step.

    Its action is its slope times the first observation, plus its wiggle times a wave that no clone learns.
    """
    rng = np.random.default_rng(0)
    seen, kinds = rng.uniform(-1, 1, (1000, 41, 3)), rng.integers(len(slopes), size=(1000, 1))
    slope, earning, wiggle = (np.array(part)[kinds] for part in (slopes, earnings, wiggles))
    noise = rng.uniform(0.02, 0.2, (1000, 1)) * rng.normal(size=(1000, 40))
    actions = slope * seen[:, :-1, 0] + wiggle * np.sin(90 * seen[:, :-1, 1]) + noise
    return {
        "observations": seen,
        "actions": actions[..., None],
        "rewards": earning + luck * rng.normal(size=(1000, 40)),
    }


@pytest.mark.parametrize(
    ("behaviours", "slope", "lent"),
    [
        (([-1.2, 0, 1.2], [0, 1, 2], [0, 0, 0]), 1.2, 160),
        (([-1.2, 0, 1.2], [2, 0, 2], [0, 0, 0.6]), -1.2, 160),
        (([-1.2, 0, 1.2], [1, -3, 2], [0, 0.7, 0.5]), 1.2, 160),
        (([-1.2, 1.2], [0.3, 1], [0.4, 0], 0.0), 1.2, 160),
        (([0.5], [1], [0]), 0.5, 0),
    ],
    ids=[
        "the best of three",
        "of two good ones, that which can be cloned",
        "the best, though a middling one is cloned better",
        "returns that tie",
        "one behaviour",
    ],
)
def test_mixed_logs_give_a_clone_of_one_good_behaviour(tmp_path, rounds, behaviours, slope, lent):
    run = train(tmp_path / "run", habits(*behaviours), None, env="Pendulum-v1", stage="model")
    seen = 2 * torch.rand(200, 3, generator=torch.Generator().manual_seed(0)) - 1
    assert (world_of(run).prior_actions(seen)[:, 0] - slope * seen[:, 0]).abs().mean() < 0.15
    assert rounds == list(enumerate([1] * lent + [8] * (200 - lent)))
    assert ("follows one of them" in " ".join(run.statement.split())) == bool(lent)


def test_units_that_keep_to_their_own_states_are_not_taken_for_behaviours(tmp_path):
    rng = np.random.default_rng(0)
    seen = rng.uniform(-1, 1, (1000, 1, 3)) + 0.1 * rng.normal(size=(1000, 41, 3))
    actions = np.sin(2 * seen[:, :-1, :1]) + 0.02 * rng.normal(size=(1000, 40, 1))
    logs = {"observations": seen, "actions": actions, "rewards": seen[:, :-1, 0]}
    world = world_of(train(tmp_path, logs, None, env="Pendulum-v1", stage="model"))
    assert (world.is_selective, world.lent_rounds) == (False, 0)
    cloned = world.prior_actions(torch.tensor(seen[:, 0], dtype=torch.float32)).numpy()
    assert np.abs(cloned - actions[:, 0]).mean() < 0.15


def test_rounds_that_an_earlier_recipe_lent_do_not_go_to_the_dynamics(tmp_path, monkeypatch, rounds):
    def stop(*_):
        raise KeyboardInterrupt

    logs = habits([-1.2, 1.2], [0, 1], [0, 0])
    with monkeypatch.context() as patch:
        patch.setattr("pdmbrl.world.fitting.WorldFitter._fit_dynamics", stop)
        with pytest.raises(KeyboardInterrupt):
            train(tmp_path, logs, None, env="Pendulum-v1")
    monkeypatch.setattr(lending, "_MOST_SIGNAL_FOR_BORROWING", 0)
    with pytest.raises(pdmbrl.UserError, match="another version"):
        train(tmp_path, logs, None, env="Pendulum-v1", resume=True)
    assert len(rounds) == 160


@pytest.mark.parametrize("stage", ["prior", "mixture", "selecting", "behaviours"])
def test_a_run_that_stops_while_it_selects_resumes_to_the_same_clone(tmp_path, monkeypatch, stage):
    logs, save, found = habits([-1.2, 1.2], [0, 1], [0, 0]), Journal.save, []

    def stop(journal, *arguments):
        save(journal, *arguments)
        if journal._stage == stage:
            raise KeyboardInterrupt

    def stop_at_the_dynamics(_, __, world, *rest):
        found.append((world.prior.state_dict(), world.lent_rounds))
        raise KeyboardInterrupt

    monkeypatch.setattr("pdmbrl.world.fitting.WorldFitter._fit_dynamics", stop_at_the_dynamics)
    for out, saving, resume in (("whole", save, False), ("cut", stop, False), ("cut", save, True)):
        monkeypatch.setattr(Journal, "save", saving)
        with pytest.raises(KeyboardInterrupt):
            train(tmp_path / out, logs, None, env="Pendulum-v1", resume=resume)
    torch.testing.assert_close(*found)


def test_rounds_are_lent_only_where_the_model_would_not_be_used():
    hopper = Problem(11, 3, True, has_env=True, knows_termination=True, may_terminate=True, horizon=1000)
    cheetah = replace(hopper, may_terminate=False)

    def recipe(problem, epsilon=8.0, count=1000, **model):
        settings = pdmbrl.ModelConfig(**model), pdmbrl.PriorConfig()
        return recipes.world_recipe(method_named("private"), problem, Cohort(count, epsilon), *settings)

    def total(found):
        return sum(request.share for request in requests(found))

    for problem, part in ((hopper, "steadying"), (cheetah, "selecting")):
        assert getattr(recipe(problem), part) is not None
        assert total(recipe(problem)) == pytest.approx(total(recipe(problem, rounds=100)))
        changes = ({"needs_model": True}, {"has_reward": False}, {"task_size": "small"})
        others = [recipe(replace(problem, **change)) for change in changes]
        for other in (recipe(problem, rounds=100), recipe(problem, epsilon=1.0), *others):
            assert getattr(other, part) is None
    assert recipe(cheetah, count=10_000).selecting.prior.rounds == 0
