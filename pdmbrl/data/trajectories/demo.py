"""The built-in demo: Pendulum-v1 driven by scripted controllers of mixed skill, all episodes at once."""

import re

import numpy as np
from numpy.typing import NDArray

from pdmbrl.data.limits import check_shape
from pdmbrl.data.trajectories.dataset import Trajectories

ENV_ID = "Pendulum-v1"
DEFAULT_EPISODES = 1000
HORIZON, MAX_TORQUE, MAX_SPEED, STEP_SECONDS = 200, 2.0, 8.0, 0.05
GRAVITY_GAIN, TORQUE_GAIN = 15.0, 3.0  # angular acceleration per unit of sin(angle) and of torque

_NAME = re.compile(r"demo(?:-(?P<episodes>\d+))?(?:-seed(?P<seed>\d+))?")


def demo_by_name(name: str) -> Trajectories | None:
    """The set called `demo`, `demo-30000`, `demo-seed1` or `demo-30000-seed1`; None for other names."""
    match = _NAME.fullmatch(name)
    if match is None:
        return None
    return pendulum_demo(int(match["episodes"] or DEFAULT_EPISODES), int(match["seed"] or 0))


def pendulum_demo(episodes: int = DEFAULT_EPISODES, seed: int = 0) -> Trajectories:
    """Each episode follows a noisy swing-up controller on a share of its steps, and else acts at random."""
    source = f"demo-{episodes}-seed{seed}"
    check_shape(source, episodes * HORIZON, 3, 1)
    rng = np.random.default_rng(seed)
    angle, speed = rng.uniform(-np.pi, np.pi, episodes), rng.uniform(-1, 1, episodes)
    skill, noise = rng.uniform(0, 1, episodes) ** 2, rng.uniform(0.05, 1, episodes)
    states = np.empty((episodes, HORIZON + 1, 3), dtype=np.float32)
    actions = np.empty((episodes, HORIZON), dtype=np.float32)
    rewards = np.empty((episodes, HORIZON), dtype=np.float32)
    states[:, 0] = _observe(angle, speed)
    for step in range(HORIZON):
        scripted = _swing_up(angle, speed) + noise * rng.normal(size=episodes)
        random = rng.uniform(-MAX_TORQUE, MAX_TORQUE, episodes)
        torque = np.where(rng.random(episodes) < skill, scripted, random).clip(-MAX_TORQUE, MAX_TORQUE)
        actions[:, step] = torque
        rewards[:, step] = -(angle**2 + 0.1 * speed**2 + 0.001 * torque**2)
        speed += (GRAVITY_GAIN * np.sin(angle) + TORQUE_GAIN * torque) * STEP_SECONDS
        speed = speed.clip(-MAX_SPEED, MAX_SPEED)
        angle = (angle + speed * STEP_SECONDS + np.pi) % (2 * np.pi) - np.pi
        states[:, step + 1] = _observe(angle, speed)
    bound = np.array([MAX_TORQUE], dtype=np.float32)
    return Trajectories(
        observations=states[:, :-1].reshape(-1, 3).copy(),
        actions=actions.reshape(-1, 1),
        rewards=rewards.reshape(-1),
        next_observations=states[:, 1:].reshape(-1, 3).copy(),
        has_next=np.ones(episodes * HORIZON, dtype=bool),
        terminated=np.zeros(episodes * HORIZON, dtype=bool),
        offsets=np.arange(episodes + 1, dtype=np.int64) * HORIZON,
        env_id=ENV_ID,
        action_bounds=(-bound, bound),
        source=source,
        recorded_env_id=ENV_ID,
    )


def _observe(angle: NDArray[np.float64], speed: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.stack([np.cos(angle), np.sin(angle), speed], axis=1)


def _swing_up(angle: NDArray[np.float64], speed: NDArray[np.float64]) -> NDArray[np.float64]:
    """Pump energy towards that of the upright rest, then hold the top with a PD rule."""
    missing_energy = GRAVITY_GAIN * (1 - np.cos(angle)) - speed**2 / 2
    torque = np.where(np.abs(angle) < 0.6, -10 * angle - 2 * speed, missing_energy * np.sign(speed))
    return torque.clip(-MAX_TORQUE, MAX_TORQUE)
