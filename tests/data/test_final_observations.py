"""No episode holds the first state of another."""

import numpy as np
import pytest

from pdmbrl import TrainConfig, UserError, load_trajectories, train
from pdmbrl.data.collecting.write import write_dataset
from tests.data.containers import FLAT
from tests.data.made import d4rl_arrays, make_episodes


def resetting(episodes):
    """As an environment logs them that resets within the last step."""
    arrays = d4rl_arrays(episodes, ["user"])
    return arrays | {"next_observations": np.roll(arrays["observations"], -1, axis=0)}


@pytest.mark.parametrize("container", FLAT)
def test_removing_an_episode_changes_no_other(container, tmp_path):
    first, *others = make_episodes([4, 3, 5, 2], observation_dim=2)
    one, other = (
        load_trajectories(FLAT[container](tmp_path / "log", resetting([first, *rest])))
        for rest in (others, others[1:])
    )
    np.testing.assert_array_equal(one.next_observations[:4], other.next_observations[:4])
    assert np.flatnonzero(~one.has_next).tolist() == [3, 6, 11, 13]
    assert np.flatnonzero(one.terminated).tolist() == [6, 13]


def test_the_tasks_rule_vouches_for_a_fall_and_for_nothing_else():
    episodes = make_episodes([3] * 4, observation_dim=4)
    for episode, position in zip(episodes, (3, 3, 0, 0), strict=True):
        episode.states[-1] = position, 0, 0, 0
    data = load_trajectories(d4rl_arrays(episodes), env="CartPole-v1")
    assert data.has_next[data.last_rows].tolist() == [False, True, False, False]


@pytest.mark.parametrize("name", ["set.hdf5", "set.npz", "set.csv", "set.parquet", "set-v0"])
def test_a_collected_file_loses_nothing(name, tmp_path):
    demo = load_trajectories("demo-3")
    data = load_trajectories(write_dataset(demo, tmp_path / name))
    np.testing.assert_array_equal(data.next_observations, demo.next_observations)
    assert data.has_next.all()


def test_a_replay_buffer_loses_nothing_unless_it_holds_resets():
    def buffer(arrays):
        arrays["dones"] = arrays.pop("terminals") | arrays["timeouts"]
        return {name: array[:, None] for name, array in arrays.items()}

    assert load_trajectories(buffer(d4rl_arrays(make_episodes(), ["user"]))).has_next.all()
    with pytest.raises(UserError, match=r"columns\.final_obs=drop"):
        load_trajectories(buffer(resetting(make_episodes())))


def test_a_file_that_only_looks_collected_is_refused():
    arrays = resetting(make_episodes([4, 3, 5], 3, 1)) | {"env_id": "Pendulum-v1"}
    arrays |= {"timeouts": arrays["timeouts"] | arrays["terminals"], "terminals": np.zeros(12)}
    with pytest.raises(UserError, match=r"columns\.final_obs=drop"):
        load_trajectories(arrays)
    assert load_trajectories(arrays, {"final_obs": "drop"}).has_next.sum() == 9


@pytest.mark.parametrize(
    ("flag", "keys"),
    [("timeouts", {}), ("terminals", {"reward_formula": "next.obs"})],
    ids=["cut", "formula"],
)
def test_single_steps_that_need_their_next_observation_name_the_key(flag, keys, tmp_path):
    numbers = np.random.default_rng(0).random((4, 50))
    arrays = dict(zip(("obs", "action", "reward", "next_obs"), numbers, strict=True)) | {flag: np.ones(50)}
    with pytest.raises(UserError, match=r"columns\.final_obs=keep"):
        train(TrainConfig(out=str(tmp_path / "run"), action_low=0, action_high=1, **keys), data=arrays)
