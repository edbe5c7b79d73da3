import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from pdmbrl import EvaluateConfig, UserError, WorldModelEnv, evaluate, load_policy
from tests.tiny_runs import train_tiny


class Countdown(gym.Env):
    """Pendulum's shapes, with episodes of 1 to 9 steps that pay 1 a step."""

    observation_space = gym.spaces.Box(-10, 10, (3,))
    action_space = gym.spaces.Box(-0.001, 0.001, (1,))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        self.left = 1 + (seed or 0) % 9
        return np.zeros(3, np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        assert self.left > 0
        assert action in self.action_space
        self.left -= 1
        return np.zeros(3, np.float32), 1.0, self.left == 0, False, {}


def test_the_batched_return_equals_a_plain_loop(tiny_run: Path) -> None:
    policy, env, total = load_policy(tiny_run), gym.make("Pendulum-v1"), 0.0
    for seed in np.random.SeedSequence(5).generate_state(3):
        observation, truncated = env.reset(seed=int(seed))[0], False
        while not truncated:
            observation, reward, _, truncated, _ = env.step(policy.predict(observation)[0])
            total += float(reward)
    before = sorted(tiny_run.rglob("*"))
    result = evaluate(EvaluateConfig(tiny_run, episodes=3, seed=5))
    assert result.mean_return == pytest.approx(total / 3, rel=1e-3)
    assert (result.source, result.mean_length, result.normalised_score) == ("environment", 200, None)
    assert sorted(tiny_run.rglob("*")) == before


def test_episodes_of_unequal_length_in_another_environment(
    tiny_run: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setitem(
        gym.registry, "Countdown-v0", gym.envs.registration.EnvSpec("Countdown-v0", Countdown)
    )
    result = evaluate(EvaluateConfig(tiny_run, episodes=101, env="Countdown-v0"))
    assert result.episodes == 101
    assert result.mean_return == pytest.approx(np.mean(1 + np.random.SeedSequence(0).generate_state(101) % 9))


def test_with_no_environment_the_estimate_is_labelled(tmp_path: Path) -> None:
    run = train_tiny(tmp_path / "run", "env=none", "action_low=-2", "action_high=2", "horizon=20").out
    estimate = evaluate(EvaluateConfig(run, episodes=200))
    assert (estimate.source, estimate.env) == ("model estimate", None)
    policy, env, returns = load_policy(run), WorldModelEnv(run), np.zeros(20)
    for episode in range(len(returns)):
        observation, ended = env.reset(seed=episode)[0], False
        while not ended:
            observation, reward, terminated, truncated, _ = env.step(policy.predict(observation)[0])
            returns[episode] += reward
            ended = terminated or truncated
    assert estimate.standard_error is not None
    tolerance = 6 * estimate.standard_error * np.sqrt(1 + 200 / 20) + 1e-3
    assert estimate.mean_return == pytest.approx(returns.mean(), abs=tolerance)
    assert evaluate(EvaluateConfig(run, episodes=1, env="Pendulum-v1")).source == "environment"


def test_a_bare_release_is_enough(tiny_run: Path, tmp_path: Path) -> None:
    published = shutil.copytree(tiny_run / "release", tmp_path / "published")
    assert evaluate(EvaluateConfig(published, episodes=1)) == evaluate(EvaluateConfig(tiny_run, episodes=1))


def test_mistakes(tiny_run: Path, tmp_path: Path) -> None:
    with pytest.raises(UserError, match="takes 3 observations"):
        evaluate(EvaluateConfig(tiny_run, env="MountainCarContinuous-v0"))
    with pytest.raises(UserError, match="not a pdmbrl run"):
        evaluate(EvaluateConfig(tmp_path))
    with pytest.raises(UserError, match="at least 1"):
        EvaluateConfig(tiny_run, episodes=0)
