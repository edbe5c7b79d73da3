import json
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from pdmbrl.cli.main import main
from pdmbrl.common.errors import UserError
from pdmbrl.config.collect import CollectConfig
from pdmbrl.data.collecting.collect import collect
from pdmbrl.data.trajectories.load import load_trajectories

SAMPLE = Path(__file__).parents[2] / "data" / "pendulum_sample.csv"


def assert_obeys_pendulum(data, rows):
    env = gym.make("Pendulum-v1").unwrapped
    for row in rows:
        cos, sin, speed = data.observations[row]
        env.state = np.array([np.arctan2(sin, cos), speed], dtype=np.float64)
        following, reward, *_ = env.step(data.actions[row])
        np.testing.assert_allclose(data.next_observations[row], following, atol=1e-5)
        assert data.rewards[row] == pytest.approx(reward, abs=1e-4)


def test_the_demo_is_real_pendulum_data_of_mixed_skill():
    demo = load_trajectories(None)
    assert (demo.episodes, demo.steps, demo.env_id) == (1000, 200_000, "Pendulum-v1")
    assert_obeys_pendulum(demo, range(0, demo.steps, 97))
    worst, best = np.quantile(demo.returns(), [0.1, 0.9])
    assert worst < -1200 < demo.returns().mean() < -600 < -300 < best
    assert 0.9 < np.abs(demo.observations[demo.offsets[:-1], 2]).max() <= 1  # the real reset's speeds


def test_a_demo_is_fixed_by_its_name():
    first, again, other = map(load_trajectories, ["demo-7-seed1", "demo-7-seed1", "demo-7"])
    assert first.episodes == 7
    assert np.array_equal(first.actions, again.actions)
    assert not np.array_equal(first.actions, other.actions)


@pytest.mark.parametrize("out", ["random.hdf5", "random-v0"])
def test_random_episodes_are_real_and_seeded(out, tmp_path):
    config = CollectConfig("Pendulum-v1", str(tmp_path / out), episodes=3)
    result = collect(config)
    data = load_trajectories(result.out)
    assert (data.lengths.tolist(), data.env_id, data.warnings) == ([200] * 3, "Pendulum-v1", ())
    assert_obeys_pendulum(data, range(data.steps))
    assert collect(replace(config, out=str(tmp_path / "again.npz"))).mean_return == result.mean_return


def test_terminations_are_recorded(tmp_path):
    pytest.importorskip("mujoco")
    data = load_trajectories(collect(CollectConfig("Hopper-v5", str(tmp_path / "d.h5"), episodes=4)).out)
    assert np.flatnonzero(data.terminated).tolist() == data.last_rows.tolist()


def test_dm_control_goes_to_minari(tmp_path):
    pytest.importorskip("shimmy")
    env = "dm_control/cartpole-swingup-v0"
    data = load_trajectories(collect(CollectConfig(env, str(tmp_path / "set"), episodes=1)).out)
    assert (data.steps, data.observation_dim, data.env_id, data.terminated.any()) == (1000, 5, env, False)


def test_a_checkpoint_acts_and_its_pickle_is_announced(tmp_path, capsys):
    model = pytest.importorskip("stable_baselines3").TD3("MlpPolicy", "Pendulum-v1", buffer_size=1, seed=0)
    model.save(tmp_path / "agent")
    config = CollectConfig("Pendulum-v1", str(tmp_path / "d.h5"), 2, str(tmp_path / "agent.zip"), horizon=10)
    data = load_trajectories(collect(config).out)
    np.testing.assert_allclose(data.actions, model.predict(data.observations)[0], atol=1e-5)
    assert "runs the pickle" in capsys.readouterr().err
    with pytest.raises(UserError, match="task that it was trained on"):
        collect(replace(config, env="MountainCarContinuous-v0", out=str(tmp_path / "other.h5")))


def test_an_agent_trained_on_the_spot_gives_medium_and_replay_sets(tmp_path):
    pytest.importorskip("stable_baselines3")
    config = CollectConfig("Pendulum-v1", str(tmp_path / "medium.h5"), 2, "medium", horizon=25)
    collect(replace(config, train_steps=110, replay_out=str(tmp_path / "seen.h5")))
    collect(replace(config, behaviour="replay", episodes=5, out=str(tmp_path / "replay.h5")))
    for name, episodes in (("medium.h5", 2), ("seen.h5", 4), ("replay.h5", 5)):
        data = load_trajectories(tmp_path / name)
        assert data.lengths.tolist() == [25] * episodes
        assert_obeys_pendulum(data, range(data.steps))


def test_random_discrete_actions_are_even_and_push_the_cart_their_way(tmp_path):
    data = load_trajectories(collect(CollectConfig("CartPole-v1", tmp_path / "d.h5", episodes=40)).out)
    pushed_right = data.next_observations[:, 1] > data.observations[:, 1]
    assert data.actions[:, 0].tolist() == pushed_right.tolist()
    assert pushed_right.mean() == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": "CartPole-v1", "behaviour": "medium"}, "discrete actions"),
        ({"episodes": 0}, "at least 1"),
        ({"episodes": 10**9}, "too large"),
        ({"behaviour": "expert"}, "is no file"),
        ({"behaviour": __file__}, "not a checkpoint"),
        ({"out": __file__, "format": "csv"}, "exists already"),
        ({"out": "d.xlsx"}, "format of d.xlsx"),
        ({"train_steps": 5}, "behaviour=medium only"),
    ],
)
def test_mistakes_write_nothing(settings, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=message):
        collect(replace(CollectConfig("Pendulum-v1", "d.h5"), **settings))
    assert list(tmp_path.iterdir()) == []


def test_collect_and_inspect_on_the_command_line(tmp_path, capsys):
    def run(*arguments):
        assert main([*arguments, "json=true"]) == 0
        return json.loads(capsys.readouterr().out)

    out = tmp_path / "demo.csv"
    collected = run("collect", "env=Pendulum-v1", "behaviour=demo", "episodes=20", f"out={out}")
    found = run("inspect", f"dataset={out}", "privacy.epsilon=3", "privacy.accountant=rdp")
    assert (found["episodes"], found["transitions"], found["terminations"]) == (20, 4000, 0)
    assert (found["observation_dim"], found["action_dim"]) == (3, 1)
    assert found["mean_return"] == collected["mean_return"]

    accountant = pytest.importorskip("opacus.accountants").RDPAccountant()
    accountant.history = [(n["noise_multiplier"], n["sampling_rate"], n["rounds"]) for n in found["noise"]]
    assert 2.8 < accountant.get_epsilon(1e-5) <= 3
    assert main(["inspect", "privacy.epsilon=0"]) != 0
    assert "privacy.epsilon must be above 0" in capsys.readouterr().err


def test_the_sample_is_pendulum_data_with_owners():
    data = load_trajectories(SAMPLE)
    assert data.owners.tolist() == [0, 0, 1, 2, 2, 2]
    assert_obeys_pendulum(data, np.flatnonzero(data.has_next))
