"""Logs of people, from fine to coarse. The same seed gives the same people."""

import numpy as np
import pandas as pd

WARD_COLUMNS = {"obs": ["ward", "fever", "lactate", "frail"], "categorical": ["ward"], "action": "dose"}


def wards(seed, stays=300, first=0, length=4):
    rng, rows = np.random.default_rng(seed), stays * length
    return pd.DataFrame(
        {
            "episode": np.repeat(first + np.arange(stays), length),
            "step": np.tile(np.arange(length), stays),
            "ward": rng.choice(["ICU", "General", "Surgery"], stays).repeat(length),
            "fever": rng.normal(38.5, 0.8, rows).round(1),
            "lactate": rng.gamma(3, 0.7, rows).round(2),
            "frail": rng.choice(["yes", "no"], stays).repeat(length),
            "dose": rng.choice([0.0, 0.5, 1.0], rows),
            "reward": rng.normal(size=rows),
        }
    )


def one_row(seed, people=3000, **columns):
    """Each of the `columns` maps a generator and a count to values. Episodes are numbered from 0."""
    rng = np.random.default_rng(seed)
    coins = dict.fromkeys(("action", "reward"), lambda rng, n: rng.integers(2, size=n))
    values = {name: draw(rng, people) for name, draw in (coins | columns).items()}
    return pd.DataFrame({"episode": np.arange(people), **values, "done": 1})


def rounded(rng, count):
    return rng.uniform(-1, 1, count).round(3)


def coin(rng, count):
    return rng.integers(1, 3, count)


def walks(seed, episodes=60, length=40, digits=2, noise=0.02):
    """Smooth paths under one fixed controller."""
    rng = np.random.default_rng(seed)
    x, v, parts = rng.uniform(-1, 1, episodes), np.zeros(episodes), []
    for step in range(length):
        push = np.sign(-x - v)
        rows = {
            "episode": np.arange(episodes),
            "step": step,
            "obs_x": x.round(digits),
            "obs_v": v.round(digits),
        }
        parts.append(pd.DataFrame(rows | {"action": push, "reward": -abs(x.round(digits))}))
        v = v + 0.02 * push + noise * rng.normal(size=episodes)
        x = x + 0.1 * v
    return pd.concat(parts).sort_values(["episode", "step"])


def renumbered(table):
    return table.assign(episode=np.arange(len(table)))
