"""A dataset's own environment settings and reference returns reach `evaluate`."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

import pdmbrl
from pdmbrl.tasks.task import load_task

SETTINGS = {"g": 1.62, "max_episode_steps": 50}


def test_episodes_are_played_with_them_and_scored_by_them(tmp_path):
    data = replace(
        pdmbrl.load_trajectories("demo-10"), env_settings=SETTINGS, reference_returns=(-250.0, -50.0)
    )
    prior = pdmbrl.PriorConfig(rounds=2, sampling_rate=1)
    run = pdmbrl.train(pdmbrl.TrainConfig(method="bc", out=tmp_path, prior=prior), data=data).out
    found = pdmbrl.evaluate(pdmbrl.EvaluateConfig(run / "release", episodes=1))

    env, policy = gym.make("Pendulum-v1", **SETTINGS), pdmbrl.load_policy(run)
    observation, expected = env.reset(seed=int(np.random.SeedSequence(0).generate_state(1)[0]))[0], 0.0
    for _ in range(50):
        observation, reward, *_ = env.step(policy.predict(observation)[0])
        expected += reward
    assert (found.mean_return, found.mean_length) == (pytest.approx(expected, rel=1e-4), 50)
    assert found.normalised_score == pytest.approx(100 * (expected + 250) / 200, abs=0.1)


def test_settings_that_change_a_termination_rule_or_the_scores_void_them():
    stock, costly = load_task("Hopper-v5"), load_task("Hopper-v5", {"ctrl_cost_weight": 1.0})
    assert (costly.terminated, costly.reference) == (stock.terminated, None)
    assert load_task("Hopper-v5", {"healthy_z_range": [0.1, 5.0]}).terminated is None
