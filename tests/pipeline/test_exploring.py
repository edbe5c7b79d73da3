"""Pre-training where learned policies go in a public simulator."""

import json
import os
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import pdmbrl
from pdmbrl.methods import private
from pdmbrl.privacy.fedavg import FedAvg
from pdmbrl.stages import dynamics
from pdmbrl.stages.shared import pretraining
from tests.rough_simulators import Cart
from tests.shards.processes import command, together
from tests.tiny_runs import TINY_PRIOR, run_train

PRETRAINING = private.pretraining
CART = (
    *("env=tests.rough_simulators:Cart-v0", "public.env=tests.rough_simulators:WeakCart-v0"),
    *("privacy.epsilon=8", "privacy.noise_seed=1", "model.hidden=[32,32]", "prior.hidden=[8]"),
    *("model.sampling_rate=1", "prior.sampling_rate=1", "model.batch_size=16", "prior.batch_size=16"),
)
LEARNING = ("prior.rounds=30", "model.rounds=30", "public.steps=25600", "public.updates=2000", "stage=model")
BRIEF = (*TINY_PRIOR, "model.rounds=9", "public.steps=256", "public.updates=40", "stage=model")


def write_logs(path: Path, least_thrust: float) -> str:
    cart, rng, rows = Cart(), np.random.default_rng(0), []
    for seed in range(500):
        speed = cart.reset(seed=seed)[0]
        for action in rng.uniform(least_thrust, 1, (Cart.STEPS, 1)):
            reached, reward, *_ = cart.step(action)
            rows.append((speed, action, reward, reached))
            speed = reached
    names = ("observations", "actions", "rewards", "next_observations")
    ends = np.arange(1, len(rows) + 1) % Cart.STEPS == 0
    columns = dict(zip(names, zip(*rows, strict=True), strict=True))
    np.savez(path, **columns, timeouts=ends, terminals=np.zeros_like(ends))
    return f"dataset={path}"


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    return write_logs(tmp_path_factory.mktemp("cart") / "random.npz", -1)


def shrink_explorations(monkeypatch, updates=64, rollouts=8, explorations=3):
    def smaller(task):
        recipe = PRETRAINING(task)
        exploration = replace(recipe.policy, updates=updates, rollouts=rollouts, batch_size=2 * rollouts)
        return replace(recipe, policy=exploration, explorations=explorations)

    monkeypatch.setattr(private, "pretraining", smaller)


@pytest.fixture(autouse=True)
def tiny_explorations(monkeypatch):
    shrink_explorations(monkeypatch)


def released(run: Path, name: str) -> dict:
    return json.loads((run / "release" / name).read_text())


def test_explorations_make_the_model_hold_far_beyond_random_logs_at_no_cost(tmp_path, logs, monkeypatch):
    shrink_explorations(monkeypatch, 640, 64)
    earned, simulate = [], pretraining.simulate

    def watched(*given):
        earned.append((steps := simulate(*given)).rewards.mean())
        return steps

    monkeypatch.setattr(pretraining, "simulate", watched)
    explored = run_train(tmp_path / "explored", logs, *CART, *LEARNING).out
    shrink_explorations(monkeypatch, explorations=0)
    plain = run_train(tmp_path / "plain", logs, *CART, *LEARNING).out

    # The reward peaks at the limit, which random actions never come near.
    speeds = np.linspace(0.5, 1.3, 9, dtype=np.float32)[:, None] * Cart.LIMIT
    truth = Cart.LIMIT - np.abs(0.98 * speeds[:, 0] - Cart.LIMIT)
    steps = (pdmbrl.load_world_model(run).step(speeds, 0 * speeds) for run in (explored, plain))
    misses = [np.abs(step.rewards - truth).mean() / Cart.LIMIT for step in steps]
    assert misses[0] < 0.13 < misses[1], misses
    assert min(earned[2:5]) > 0.3 * Cart.LIMIT > 0.1 * Cart.LIMIT > max(earned[:2])
    assert released(explored, "privacy.json")["events"] == released(plain, "privacy.json")["events"]


def test_explorations_follow_a_reward_formula(tmp_path, logs, monkeypatch):
    shrink_explorations(monkeypatch, 640, 64)
    speeds, simulate = [], pretraining.simulate

    def watched(*given):
        speeds.append((steps := simulate(*given)).next_observations.mean())
        return steps

    monkeypatch.setattr(pretraining, "simulate", watched)
    backwards = ("reward_formula=-next.obs_0", "prior.rounds=30", "public.steps=25600", "public.updates=2000")
    run_train(tmp_path / "run", logs, *CART, *BRIEF, *backwards)
    assert max(speeds[2:5]) < -0.5 * Cart.LIMIT


@pytest.mark.parametrize("stopped_in", ["simulate", "fine-tuning"])
def test_a_stopped_run_resumes_to_the_same_model(tmp_path, logs, monkeypatch, stopped_in):
    unbroken = run_train(tmp_path / "unbroken", logs, *CART, *BRIEF).out
    owner, name = (dynamics, "transitions") if stopped_in == "fine-tuning" else (pretraining, stopped_in)
    original, calls = getattr(owner, name), []

    def interrupting(*given):
        calls.append(name)
        if len(calls) == (1 if owner is dynamics else 4):
            os.kill(os.getpid(), signal.SIGINT)
        return original(*given)

    monkeypatch.setattr(owner, name, interrupting)
    with pytest.raises(KeyboardInterrupt):
        run_train(tmp_path / "run", logs, *CART, *BRIEF)
    resumed = pdmbrl.train(pdmbrl.saved_config(tmp_path / "run")).out
    models = [(run / "release" / "world_model.safetensors").read_bytes() for run in (resumed, unbroken)]
    assert models[0] == models[1]


def test_logs_of_a_policy_are_not_explored_beyond(tmp_path, monkeypatch):
    monkeypatch.setattr(
        pretraining, "noised_policy", lambda *_: pytest.fail("A learned policy drove the simulator.")
    )
    driven = write_logs(tmp_path / "driven.npz", 0.5)
    run = run_train(tmp_path / "run", driven, *CART, *BRIEF, "prior.rounds=30").out
    assert "explored" not in released(run, "config.json")


def test_the_least_pretraining_still_runs(tmp_path, logs):
    run = run_train(tmp_path / "run", logs, *CART, *BRIEF, "public.updates=1", "public.steps=1").out
    assert released(run, "config.json")["explored"]


@pytest.mark.parametrize(("explorations", "rate"), [(0, 0.05), (3, 0.01)])
def test_fine_tuning_takes_smaller_steps_after_explorations(tmp_path, logs, monkeypatch, explorations, rate):
    rates, fit = [], FedAvg.fit

    def watched(trainer, *given, **named):
        rates.append(trainer.server.learning_rate)
        return fit(trainer, *given, **named)

    monkeypatch.setattr(FedAvg, "fit", watched)
    shrink_explorations(monkeypatch, explorations=explorations)
    run_train(tmp_path / "run", logs, *CART, *BRIEF, "model.learning_rate=0.05")
    assert rates[-1] == pytest.approx(rate)


def _probed_at(_, *arguments):
    """The explored inputs that this process finds its coordinates on."""
    patch, seen = pytest.MonkeyPatch(), []
    shrink_explorations(patch)
    patch.setattr(private.formulas, "settled_share", lambda *_: 0.5)
    settled = dynamics.settled_probes
    patch.setattr(dynamics, "settled_probes", lambda *given: seen.append(given[1]) or settled(*given))
    assert command(*arguments).status == 0
    return seen[0].tolist()


def test_every_process_knows_where_the_first_one_explored(tmp_path):
    for rank, least_thrust in enumerate((-1, -0.9)):
        write_logs(tmp_path / f"site{rank}.npz", least_thrust)
    keys = f"dataset={tmp_path}/site{{rank}}.npz", f"out={tmp_path}/disk{{rank}}/run"
    homes = [tmp_path / "home0", tmp_path / "home1"]
    first, second = together(homes, _probed_at, "train", *CART, *BRIEF, *keys)
    assert first
    assert first == second
