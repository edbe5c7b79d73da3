"""Homes with heat pumps, logged hourly for ten days. The reward is minus the bill and the discomfort.

The walls store heat, and neither their temperature nor a home's draughts are logged. The logged thermostats
heed neither the clock nor the price, though people are in only in the morning and the evening.
"""

import numpy as np
from numpy.random import Generator

from experiments.benchmark.simulator import Array, Columns, Simulator, Step

EXTERNAL = ["outside", "sun", "tariff", "hour"]


class Homes(Simulator):
    units, horizon, rule_size = 1000, 240, 8

    def __init__(self, declares_external: bool) -> None:
        self.keys = {
            "columns": {"obs": ["room", *EXTERNAL], "action": ["pump"]},
            "action_low": 0,
            "action_high": 1,
        }
        if declares_external:
            self.keys["columns"]["external"] = EXTERNAL
            self.keys["periods"] = {"hour": 24}

    def start(self, count: int, rng: Generator) -> Columns:
        room = rng.uniform(17, 21, count)
        state = {
            "room": room,
            "walls": room - 1,
            "hour": rng.integers(24, size=count),
            "draught": rng.gamma(12, 0.004, count),
            "setting": rng.normal(20.5, 1, count),
            "anomalies": rng.normal(size=(3, count)),
        }
        return state | _surroundings(state)

    def observe(self, state: Columns) -> Columns:
        return {name: state[name].round(3) for name in self.keys["columns"]["obs"]}

    def advance(self, state: Columns, actions: Columns, rng: Generator) -> Step:
        pump, room, hour = actions["pump"].clip(0, 1), state["room"], state["hour"]
        is_occupied = ((hour >= 6) & (hour < 9)) | ((hour >= 17) & (hour < 23))
        discomfort = np.where(is_occupied, 0.25 * np.abs(room - 20.5), 0.25 * np.maximum(15 - room, 0))
        reward = -3 * state["tariff"] * pump - discomfort
        heat = (2.6 + 0.05 * state["outside"]) * pump + 0.4 * state["sun"]
        exchange = 0.15 * (state["walls"] - room)
        loss = state["draught"] * (room - state["outside"])
        state["room"] = room + heat + exchange - loss + rng.normal(0, 0.1, len(hour))
        state["walls"] = state["walls"] - 0.3 * exchange
        state["hour"] = (hour + 1) % 24
        state["anomalies"] = 0.96 * state["anomalies"] + rng.normal(0, 0.28, (3, len(hour)))
        state |= _surroundings(state)
        return Step(reward, reward)

    def behaviour(self, state: Columns, rng: Generator) -> Columns:
        return {"pump": rng.normal(0.3 + 0.2 * (state["setting"] - state["room"]), 0.15).clip(0, 1).round(3)}

    def rule(self, state: Columns, weights: Array) -> Columns:
        """A thermostat whose setting follows the clock and the price."""
        angle = 2 * np.pi * state["hour"] / 24
        waves = [wave(turns * angle) for turns in (1, 2) for wave in (np.sin, np.cos)]
        signs = [np.ones_like(angle), *waves, 5 * (state["tariff"] - 0.25), 0.1 * (state["outside"] - 4)]
        setting = 19.5 + (weights[..., 1:] * np.stack(signs, -1)).sum(-1)
        return {"pump": 0.3 + 0.3 * np.exp(0.5 * weights[..., 0]) * (setting - state["room"])}


def _surroundings(state: Columns) -> Columns:
    (warmth, clearness, scarcity), angle = state["anomalies"], 2 * np.pi * state["hour"] / 24
    return {
        "outside": 4 + 3.5 * warmth - 2.5 * np.cos(angle - 0.7),
        "sun": np.maximum(-np.cos(angle) - 0.3, 0) * (1 + np.tanh(clearness)),
        "tariff": 0.24 * np.exp(0.2 * scarcity - 0.3 * np.cos(angle - 0.8) - 0.35 * np.cos(2 * angle - 0.6)),
    }
