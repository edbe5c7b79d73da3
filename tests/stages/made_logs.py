"""Logs in which the better action, or the better behaviour, is known."""

import numpy as np


def habits(slopes, earnings, wiggles, luck=1.0):
    """Pendulum's spaces. Each episode follows one behaviour, which has its own reward for every step.

    Its action is its slope times the first observation, plus its wiggle times a wave that no clone learns.
    """
    rng = np.random.default_rng(0)
    seen, kinds = rng.uniform(-1, 1, (1000, 41, 3)), rng.integers(len(slopes), size=(1000, 1))
    slope, earning, wiggle = (np.array(part)[kinds] for part in (slopes, earnings, wiggles))
    noise = rng.uniform(0.02, 0.2, (1000, 1)) * rng.normal(size=(1000, 40))
    actions = slope * seen[:, :-1, 0] + wiggle * np.sin(90 * seen[:, :-1, 1]) + noise
    return {
        "observations": seen,
        "actions": actions[..., None],
        "rewards": earning + luck * rng.normal(size=(1000, 40)),
    }


def slide(episodes=1000):
    """A place drifts to a cliff at 1. Of the random actions, one pushes toward it and one away from it."""
    rng = np.random.default_rng(0)
    actions = (0.3 * rng.normal(size=(episodes, 100, 3))).clip(-1, 1)
    moves = 0.03 + actions @ [0.2, -0.2, 0.0] + 0.03 * rng.normal(size=(episodes, 100))
    places = np.cumsum(np.pad(moves, ((0, 0), (1, 0))), 1)
    seen, fallen = np.stack([places, rng.normal(size=places.shape)], -1), places[:, 1:] > 1
    kept = np.cumsum(fallen, 1) - fallen == 0
    return {
        "observations": seen[:, :-1][kept],
        "actions": actions[kept],
        "rewards": np.ones(kept.sum()),
        "next_observations": seen[:, 1:][kept],
        "terminals": fallen[kept],
        "timeouts": (~fallen & (np.arange(100) == 99))[kept],
    }
