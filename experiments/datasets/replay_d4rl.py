"""Which version of a MuJoCo task replays D4RL's logged steps: v4 or v5.

    python experiments/datasets/replay_d4rl.py walker2d-medium.npz hopper-medium.npz

Each logged state is set in both simulators, the logged action is taken, and the outcome is compared with the
log. A file's name begins with its task, and it holds D4RL's arrays with `next_observations`.
"""

import argparse
from pathlib import Path

import numpy as np

from pdmbrl.data.trajectories.dataset import Trajectories
from pdmbrl.data.trajectories.load import load_trajectories
from pdmbrl.data.trajectories.named import D4RL_ENVS
from pdmbrl.tasks.envs import make_env

VELOCITY_CLIP = 10


def replay_errors(data: Trajectories, env_id: str, stride: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """For every `stride`-th step, the largest error in the next observation, and the error in the reward."""
    with make_env(env_id) as wrapped:
        env = wrapped.unwrapped
        positions, errors = env.model.nq - 1, []
        rows = np.arange(0, data.steps, stride)
        if not env_id.startswith("HalfCheetah"):  # The others clip the velocities that they report.
            rows = rows[(np.abs(data.observations[rows, positions:]) < VELOCITY_CLIP).all(axis=1)]
        for row in rows:
            state = data.observations[row].astype(np.float64)
            env.set_state(np.append(0, state[:positions]), state[positions:])
            observation, reward, *_ = env.step(data.actions[row])
            errors.append(
                (np.abs(observation - data.next_observations[row]).max(), reward - data.rewards[row])
            )
    return tuple(np.abs(errors).T)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--stride", type=int, default=3)
    args = parser.parse_args()
    print("file, steps, differing, v4 closer, v4 error there, v5 error there, v4 bad rewards, v5 bad rewards")
    for path in args.files:
        data = load_trajectories(path, {"ends": "breaks", "final_obs": "keep"})
        task = D4RL_ENVS[path.name.partition("-")[0]]
        (v4, v4_rewards), (v5, v5_rewards) = (
            replay_errors(data, f"{task}-v{v}", args.stride) for v in (4, 5)
        )
        differ = np.abs(v4 - v5) > 0.1
        there = [f"{np.median(errors[differ]):.2f}" if differ.any() else "-" for errors in (v4, v5)]
        bad_rewards = [(errors > 0.5).sum() for errors in (v4_rewards, v5_rewards)]
        print(path.name, len(v4), differ.sum(), (v4 < v5)[differ].sum(), *there, *bad_rewards, sep=", ")


if __name__ == "__main__":
    main()
