"""Episodes held as plain lists, and writers for them that share no code with the readers."""

import csv
import json
from dataclasses import dataclass
from pathlib import Path

import gymnasium as gym
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

OWN_FINALS = {"final_obs": "keep"}


@dataclass
class Episode:
    states: np.ndarray  # [steps + 1, observation]
    actions: np.ndarray
    rewards: np.ndarray
    terminated: bool
    user: int

    def __len__(self):
        return len(self.rewards)

    def last(self, flag=True):
        return (np.arange(len(self)) == len(self) - 1) & flag


def make_episodes(lengths=(4, 1, 6, 3), observation_dim=12, action_dim=2, seed=0):
    """Random walks with a constant last feature. Every second episode terminates."""
    rng, episodes = np.random.default_rng(seed), []
    for index, steps in enumerate(lengths):
        states = (rng.normal(size=(steps + 1, observation_dim)).cumsum(axis=0) * 3).astype(np.float32)
        if observation_dim > 1:
            states[:, -1] = 7
        actions = rng.uniform(-1, 1, (steps, action_dim)).astype(np.float32)
        rewards = rng.normal(size=steps).astype(np.float32)
        episodes.append(Episode(states, actions, rewards, index % 2 == 1, index % 3))
    return episodes


def d4rl_arrays(episodes, without=()):
    arrays = {
        "observations": [e.states[:-1] for e in episodes],
        "actions": [e.actions for e in episodes],
        "rewards": [e.rewards for e in episodes],
        "next_observations": [e.states[1:] for e in episodes],
        "terminals": [e.last(e.terminated) for e in episodes],
        "timeouts": [e.last(not e.terminated) for e in episodes],
        "user": [np.full(len(e), e.user) for e in episodes],
    }
    return {key: np.concatenate(parts) for key, parts in arrays.items() if key not in without}


def table_rows(episodes):
    return [
        {
            "episode": index,
            "step": step,
            "user": f"person {episode.user}",
            **{f"obs_{i}": float(value) for i, value in enumerate(episode.states[step])},
            **{f"action_{i}": float(value) for i, value in enumerate(episode.actions[step])},
            "reward": float(episode.rewards[step]),
            **{f"next_obs_{i}": float(value) for i, value in enumerate(episode.states[step + 1])},
            "terminated": bool(episode.last(episode.terminated)[step]),
            "truncated": bool(episode.last(not episode.terminated)[step]),
        }
        for index, episode in enumerate(episodes)
        for step in range(len(episode))
    ]


def write_hdf5(path, arrays, **attributes):
    with h5py.File(path, "w") as file:
        file.update(arrays)
        file.attrs.update(attributes)
    return path


def write_npz(path, arrays, save=np.savez):
    with Path(path).open("wb") as file:
        save(file, **arrays)
    return path


def write_csv(path, rows, delimiter=","):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=delimiter, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    return path


def write_parquet(path, rows):
    pq.write_table(pa.Table.from_pylist(rows), path)
    return path


def write_minari(path, episodes, data_format="hdf5", nested=False, env=None):
    """With Minari's own writer. `nested` splits the observation over a Dict that holds a Tuple."""

    def box(size):
        return gym.spaces.Box(-np.inf, np.inf, (size,))

    def observations(states):
        return {"a": states[:, :2], "b": (states[:, 2:3], states[:, 3:])} if nested else states

    size = episodes[0].states.shape[1]
    space = gym.spaces.Dict(a=box(2), b=gym.spaces.Tuple([box(1), box(size - 3)])) if nested else box(size)
    actions = gym.spaces.Box(-1, 1, episodes[0].actions.shape[1:])
    path.mkdir(parents=True)
    storage = MinariStorage.new(path / "data", space, actions, env and gym.spec(env), data_format)
    storage.update_episodes(
        EpisodeBuffer(
            observations=observations(e.states),
            actions=e.actions,
            rewards=e.rewards,
            terminations=e.last(e.terminated),
            truncations=e.last(not e.terminated),
        )
        for e in episodes
    )
    storage.update_episode_metadata([{"user": e.user} for e in episodes])
    return path


def write_old_minari(path, episodes):
    """Minari 0.4 keeps the metadata in the HDF5 file."""
    metadata = write_minari(path, episodes) / "data" / "metadata.json"
    with h5py.File(path / "data" / "main_data.hdf5", "a") as file:
        file.attrs.update(json.loads(metadata.read_text()))
    metadata.unlink()
    return path


def imitation_arrays(episodes):
    return {
        "obs": np.concatenate([e.states for e in episodes]),
        "acts": np.concatenate([e.actions for e in episodes]),
        "rews": np.concatenate([e.rewards for e in episodes]).astype(np.float64),
        "indices": np.cumsum([len(e) for e in episodes])[:-1],
        "terminal": np.array([e.terminated for e in episodes]),
        "users": np.array([f"p{e.user}" for e in episodes]),
        "infos": np.array([{"pickled": True}], dtype=object),
    }


WRITERS = {
    "d4rl": lambda path, episodes: write_hdf5(path, d4rl_arrays(episodes)),
    "npz": lambda path, episodes: write_npz(path, d4rl_arrays(episodes), np.savez_compressed),
    "npz-column-major": lambda path, episodes: write_npz(
        path, {key: np.asfortranarray(array) for key, array in d4rl_arrays(episodes).items()}
    ),
    "imitation": lambda path, episodes: write_npz(path, imitation_arrays(episodes)),
    "csv": lambda path, episodes: write_csv(path, table_rows(episodes)),
    "tsv": lambda path, episodes: write_csv(path, table_rows(episodes), "\t"),
    "parquet": lambda path, episodes: write_parquet(path, table_rows(episodes)),
    "minari": write_minari,
    "minari-arrow": lambda path, episodes: write_minari(path, episodes, "arrow"),
    "minari-parquet": lambda path, episodes: write_minari(path, episodes, "parquet"),
    "minari-0.4": write_old_minari,
}


def assert_holds(data, episodes, stored_next=True, owners=True):
    expected, ends = d4rl_arrays(episodes), np.concatenate([e.last() for e in episodes])
    following = expected["next_observations"]
    if not stored_next:
        following = np.where(ends[:, None], expected["observations"], following)
    for found, wanted in (
        (data.observations, expected["observations"]),
        (data.actions, expected["actions"]),
        (data.rewards, expected["rewards"]),
        (data.next_observations, following),
        (data.terminated, expected["terminals"]),
        (data.has_next, stored_next | ~ends),
        (data.offsets, np.cumsum([0, *map(len, episodes)])),
    ):
        np.testing.assert_array_equal(found, wanted, strict=True)
    assert (data.owners.tolist() == [e.user for e in episodes]) if owners else data.owners is None
    assert not data.discrete_actions
