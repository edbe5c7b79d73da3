"""robomimic's files, and Minari sets that store no final observation."""

import json

import gymnasium as gym
import h5py
import numpy as np
import pytest
from minari.data_collector.episode_buffer import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from pdmbrl import load_trajectories
from pdmbrl.data.tables.reading import LENIENT
from pdmbrl.data.trajectories.fingerprint import digests
from tests.data.made import assert_holds, make_episodes

DONES = [[0, 0, 1, 1, 1], [0, 0, 0, 1, 0, 1], [0, 0, 0, 0]]


@pytest.fixture
def demos(tmp_path):
    rng = np.random.default_rng(0)
    with h5py.File(tmp_path / "image.hdf5", "w") as file:
        for number, dones in enumerate(DONES):
            demo, count = file.create_group(f"data/demo_{number}"), len(dones)
            demo.attrs.update({"num_samples": count, "model_file": "<mujoco/>"})
            demo.update({"states": rng.normal(size=(count, 9)), "actions": rng.normal(size=(count, 2))})
            demo.update({"rewards": np.array(dones, float), "dones": dones})
            demo.update({"actions_abs": np.ones((count, 2)), "action_dict/gripper": np.ones(count)})
            for name, shape in {"object": [2], "robot0_eef_pos": [3], "agentview_image": [84, 84, 3]}.items():
                seen = rng.normal(size=(count + 1, *shape))
                demo.update({f"obs/{name}": seen[:-1], f"next_obs/{name}": seen[1:]})
        file["data"].attrs.update({"total": 15, "env_args": json.dumps({"env_name": "Lift", "type": 1})})
        file["mask/train"] = np.array(["demo_0", "demo_2"], "S")
    return tmp_path / "image.hdf5"


def test_robomimic_needs_no_key(demos):
    data = load_trajectories(demos)
    assert data.lengths.tolist() == [3, 4, 4]
    assert data.terminated[data.last_rows].tolist() == [True, True, False]
    with h5py.File(demos) as file:
        expected = np.hstack([file[f"data/demo_1/obs/{name}"][:4] for name in ("object", "robot0_eef_pos")])
    np.testing.assert_allclose(data.observations[3:7], expected, rtol=1e-6)


def test_keys_choose_robomimic_s_other_readings(demos):
    data = load_trajectories(demos, {"obs": "states", "next_obs": "none", "after_end": "keep"})
    assert (data.observation_dim, data.lengths.tolist()) == (9, [5, 6, 4])


def write_without_final_observations(path, episodes, data_format):
    spaces = (gym.spaces.Box(-9, 9, array.shape[1:]) for array in (episodes[0].states, episodes[0].actions))
    storage = MinariStorage.new(path / "data", *spaces, None, data_format)
    storage.update_episodes(
        EpisodeBuffer(
            observations=e.states[:-1],
            actions=e.actions,
            rewards=e.rewards,
            terminations=e.last(e.terminated),
            truncations=e.last(not e.terminated),
        )
        for e in episodes
    )
    return path


@pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])
def test_minari_with_as_many_observations_as_actions_keeps_every_step(data_format, tmp_path):
    episodes = make_episodes([3, 1, 4, 5])
    assert any(e.terminated for e in episodes)
    data = load_trajectories(write_without_final_observations(tmp_path, episodes, data_format))
    assert_holds(data, episodes, stored_next=False, owners=False)


def test_such_a_set_keeps_the_ledger_of_its_earlier_reading(tmp_path):
    path = write_without_final_observations(tmp_path, make_episodes([3, 1, 4, 5]), "arrow")
    earlier = load_trajectories(path, LENIENT)
    assert earlier.lengths.tolist() == [2, 3, 4]
    assert digests(load_trajectories(path)) == digests(earlier)
