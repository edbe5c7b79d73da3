"""Scripted controllers for Gymnasium's tasks. They are good, but not the best there are."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from experiments.benchmark.simulator import Array

Controller = Callable[[gym.Env, Array], Any]


def swing_pendulum(_: gym.Env, seen: Array) -> Array:
    cosine, sine, spin = seen
    energy_to_top = 15 * (1 - cosine) - spin**2 / 2
    torque = -12 * sine - 2.5 * spin if cosine > 0.85 else np.copysign(1, spin) * energy_to_top
    return np.clip([torque], -2, 2)


def balance_pole(_: gym.Env, seen: Array) -> int:
    return int(seen @ (0.05, 0.2, 2, 0.6) > 0)


def rock_car(_: gym.Env, seen: Array) -> Array:
    """Force is paid for by its square, so it pushes most where the car is fastest."""
    return np.clip([12 * seen[1] + np.copysign(0.05, seen[1])], -1, 1)


def land(_: gym.Env, seen: Array) -> int:
    idle, tilt_left, lift, tilt_right = range(4)
    across, height, drift, climb, tilt, spin, *legs = seen
    if any(legs):
        return lift if climb < -0.15 else idle
    turn = np.clip(0.6 * across + 1.1 * drift, -0.35, 0.35) - tilt - 0.9 * spin
    shortfall = -0.08 - 0.45 * (height - abs(across)) - climb
    if shortfall > max(abs(turn), 0.02):
        return lift
    return idle if abs(turn) < 0.06 else tilt_left if turn > 0 else tilt_right


def push_puck(env: gym.Env, seen: Array) -> Array:
    """Pull the hand towards the puck, and once it is there, towards the goal."""
    import mujoco

    model, hand, puck, goal = env.unwrapped.model, seen[14:17], seen[17:20], seen[20:23]
    jacobian = np.zeros((3, model.nv))
    mujoco.mj_jacBody(model, env.unwrapped.data, jacobian, None, model.body("tips_arm").id)
    pull = puck - hand + (np.linalg.norm(puck - hand) < 0.1) * 0.5 * (goal - puck)
    return np.clip(3 * pull @ jacobian[:, :7] - 0.1 * seen[7:14], -2, 2)
