"""A Minari dataset with `infos`, from a table of episodes of four steps."""

import gymnasium as gym
import minari
import numpy as np
from minari.data_collector import EpisodeBuffer


def minari_with_infos(name, table, infos, data_format):
    """`infos(number, rows)` gives those of one episode."""
    episodes = [
        EpisodeBuffer(
            observations=np.ones((5, 1), np.float32),
            actions=rows[["action"]].to_numpy(),
            rewards=list(rows.reward),
            terminations=[False] * 4,
            truncations=[False] * 3 + [True],
            infos=infos(number, rows),
        )
        for number, rows in table.groupby("episode")
    ]
    box = gym.spaces.Box(0, 1, (1,))
    return minari.create_dataset_from_buffers(
        name, episodes, observation_space=box, action_space=box, data_format=data_format
    )
