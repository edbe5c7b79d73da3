"""Write dm_control cartpole trajectories of mixed skill, in D4RL's layout.

    python experiments/datasets/make_cartpole.py swingup cartpole-swingup.hdf5 --seed 0

Each episode has a skill from U(0, 1): every tenth of a second it either follows a scripted controller (energy
pumping, then LQR) with that probability, or holds a random force. Action noise varies by episode. All
episodes advance together in the task's own MuJoCo model, and the first is checked against the real task.
"""

import argparse
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from gymnasium.wrappers import FlattenObservation
from numpy.typing import NDArray
from scipy.linalg import solve_discrete_are

from pdmbrl.tasks.envs import make_env

HORIZON, HOLD_STEPS = 1000, 10
GRAVITY_GAIN = 14.1  # the pole's angular acceleration per unit of sin(angle)

Array = NDArray[Any]


def lqr_gain(physics: Any) -> Array:
    """Feedback on (x, angle, their velocities) for the model linearised upright."""
    import mujoco

    model = physics.model.copy().ptr
    model.opt.integrator = mujoco.mjtIntegrator.mjINT_EULER  # finite differences do not support RK4
    a, b = np.zeros((4, 4)), np.zeros((4, 1))
    mujoco.mjd_transitionFD(model, mujoco.MjData(model), 1e-6, True, a, b, None, None)
    cost = solve_discrete_are(a, b, np.diag([2.0, 10.0, 0.2, 0.2]), np.eye(1))
    return np.linalg.solve(1 + b.T @ cost @ b, b.T @ cost @ a)[0]


def scripted(state: Array, gain: Array) -> Array:
    x, angle, speed, spin = state.T
    angle = (angle + np.pi) % (2 * np.pi) - np.pi
    missing_energy = GRAVITY_GAIN * (1 - np.cos(angle)) - spin**2 / 2
    pump = np.clip(-0.3 * missing_energy * np.tanh(5 * spin * np.cos(angle)), -1, 1) - 0.25 * (x + speed)
    hold = -np.stack([x, angle, speed, spin], axis=1) @ gain
    return np.clip(np.where(np.abs(angle) < 0.5, hold, pump), -1, 1)


def observe(state: Array) -> Array:
    return np.stack([state[:, 0], np.cos(state[:, 1]), np.sin(state[:, 1]), *state[:, 2:].T], axis=1)


def reward(state: Array, action: Array) -> Array:
    """The task's smooth reward, for the state that `action` led to."""
    centred, slow = (1 + 0.1 ** (state[:, 0] / 2) ** 2) / 2, (1 + 0.1 ** (state[:, 3] / 5) ** 2) / 2
    return (np.cos(state[:, 1]) + 1) / 2 * (1 - action**2 / 5) * centred * slow


def generate(env_id: str, episodes: int, seed: int) -> dict[str, Array]:
    env, rng = FlattenObservation(make_env(env_id)), np.random.default_rng(seed)
    import mujoco.rollout  # after make_env, which turns rendering off

    physics = env.unwrapped.physics
    model, gain = physics.model.ptr, lqr_gain(physics)
    starts = []
    for episode in range(episodes):
        env.reset(seed=seed if episode == 0 else None)
        starts.append(np.concatenate([[0.0], physics.data.qpos, physics.data.qvel]))
    state, data = np.array(starts), mujoco.MjData(model)  # MuJoCo's state starts with the time
    skill, noise = rng.uniform(0, 1, episodes), rng.uniform(0.05, 0.5, episodes)
    states = np.empty((episodes, HORIZON + 1, 5), dtype=np.float32)
    actions, rewards = np.empty((2, episodes, HORIZON), dtype=np.float32)
    states[:, 0] = observe(state[:, 1:])
    for step in range(HORIZON):
        if step % HOLD_STEPS == 0:
            skilled, random = rng.random(episodes) < skill, rng.uniform(-1, 1, episodes)
        action = np.where(skilled, scripted(state[:, 1:], gain), random) + noise * rng.normal(size=episodes)
        actions[:, step] = action.clip(-1, 1)
        state = mujoco.rollout.rollout(model, data, state, actions[:, step, None, None])[0][:, 0]
        states[:, step + 1], rewards[:, step] = observe(state[:, 1:]), reward(state[:, 1:], actions[:, step])

    env.reset(seed=seed)
    replayed = [env.step(action[None])[:2] for action in actions[0, :200]]
    np.testing.assert_allclose([pair[0] for pair in replayed], states[0, 1:201], atol=1e-3)
    np.testing.assert_allclose([pair[1] for pair in replayed], rewards[0, :200], atol=1e-4)
    return {
        "observations": states[:, :-1].reshape(-1, 5),
        "actions": actions.reshape(-1, 1),
        "rewards": rewards.reshape(-1),
        "next_observations": states[:, 1:].reshape(-1, 5),
        "terminals": np.zeros(episodes * HORIZON, dtype=bool),
        "timeouts": np.arange(episodes * HORIZON) % HORIZON == HORIZON - 1,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=["balance", "swingup"])
    parser.add_argument("out", type=Path)
    parser.add_argument("--episodes", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.out.exists():
        parser.error(f"{args.out} exists already")

    env_id = f"dm_control/cartpole-{args.task}-v0"
    arrays = generate(env_id, args.episodes, args.seed)
    args.out.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(args.out, "w") as file:
        file.update(arrays)
        file.attrs["env_id"] = env_id
    returns = arrays["rewards"].reshape(-1, HORIZON).sum(axis=1)
    spread = np.percentile(returns, [0, 10, 50, 90, 100]).round().tolist()
    print(f"{args.out}: mean return {returns.mean():.0f}; percentiles 0, 10, 50, 90, 100: {spread}")


if __name__ == "__main__":
    main()
