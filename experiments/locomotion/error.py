"""A world model's error over 1, 5 and 25 steps, on trajectories that it was not fitted to.

    python experiments/locomotion/error.py RUN FRESH_DATA

From a real state, the model replays the real actions. It must predict how far each observation has moved, and
the summed reward. The squared error of each is divided by its variance in the real steps, and then averaged,
so 0 is perfect and 1 is no better than a constant. A few bad windows can decide the mean, so the median is
given too. If the run has a policy, that is played in the run's environment, and the model is measured on
those episodes as well. The output is not private.
"""

import argparse
import json
from pathlib import Path

import gymnasium as gym
import numpy as np

import pdmbrl

HORIZONS = (1, 5, 25)
WINDOWS = 5_000
PLAYED_EPISODES = 10


def errors(world: pdmbrl.BatchedWorldModel, data: pdmbrl.Trajectories) -> dict[str, float]:
    """Over the windows of each horizon's length that lie inside one episode."""
    episode_ends = np.repeat(data.offsets[1:] - ~data.has_next[data.last_rows], data.lengths)
    found = {}
    for horizon in HORIZONS:
        starts = np.flatnonzero(np.arange(data.steps) + horizon <= episode_ends)
        if not len(starts):
            continue
        starts = np.random.default_rng(0).permutation(starts)[:WINDOWS]
        observations, model_return, real_return = data.observations[starts], 0.0, 0.0
        for rows in starts + np.arange(horizon)[:, None]:
            step = world.step(observations, data.actions[rows])
            observations = step.next_observations
            model_return, real_return = model_return + step.rewards, real_return + data.rewards[rows]
        predicted = np.column_stack([observations - data.observations[starts], model_return])
        real = np.column_stack([data.next_observations[rows] - data.observations[starts], real_return])
        by_window = (np.square(predicted - real) / real.var(0)).mean(1)
        found |= {
            f"mean_{horizon}": float(by_window.mean()),
            f"median_{horizon}": float(np.median(by_window)),
        }
    return found


def played(run: Path) -> pdmbrl.Trajectories:
    """Episodes of the run's policy in the run's environment."""
    policy, episodes = pdmbrl.load_policy(run), []
    env = gym.make(json.loads((run / "release" / "config.json").read_text())["env"])
    for seed in range(PLAYED_EPISODES):
        episode, ended = {"observations": [env.reset(seed=seed)[0]], "actions": [], "rewards": []}, False
        while not ended:
            action, _ = policy.predict(episode["observations"][-1])
            observation, reward, terminated, truncated, _ = env.step(action)
            for values, value in zip(episode.values(), (observation, action, reward), strict=True):
                values.append(value)
            ended = terminated or truncated
        episodes.append(episode)
    return pdmbrl.load_trajectories(episodes)


def measure(run: Path, fresh: pdmbrl.Trajectories) -> dict[str, float]:
    world, datasets, figures = pdmbrl.load_world_model(run), {"logged": fresh}, {}
    if (run / "release" / "policy.safetensors").exists():
        datasets["learned"] = played(run)
    for name, data in datasets.items():
        figures |= {f"{name}_{figure}": round(error, 4) for figure, error in errors(world, data).items()}
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("fresh_data")
    arguments = parser.parse_args()
    print(json.dumps(measure(arguments.run, pdmbrl.load_trajectories(arguments.fresh_data))))
