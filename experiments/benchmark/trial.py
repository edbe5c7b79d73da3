"""One decision for each job seeker: which help they get. The outcome is whether they find work.

Advisers see how ready a person is, which no column shows, and send the ready to coaching. So coaching looks
best in the log, though it does nothing. Only the logged propensities can undo that.
"""

import numpy as np
from numpy.random import Generator

from experiments.benchmark.simulator import Array, Columns, Simulator, Step, draw_softmax

ARMS = ["leaflet", "course", "placement", "coaching"]
SCHOOLING = np.array(["basic", "trade", "degree"])


class Trial(Simulator):
    units, horizon = 40_000, 1

    def __init__(self) -> None:
        self.keys = {
            "columns": {
                "obs": ["age", "months_out", "schooling"],
                "categorical": ["schooling"],
                "action": ["help"],
                "outcome": "employed",
                "propensity": "propensity",
            },
            "action_values": {"help": ARMS},
        }

    def start(self, count: int, rng: Generator) -> Columns:
        return {
            "age": rng.integers(18, 64, count),
            "months_out": rng.geometric(0.12, count),
            "schooling": rng.choice(3, count, p=[0.4, 0.35, 0.25]),
            "readiness": rng.uniform(-1, 1, count),
        }

    def observe(self, state: Columns) -> Columns:
        return {name: state[name] for name in ("age", "months_out")} | {
            "schooling": SCHOOLING[state["schooling"]]
        }

    def _effects(self, state: Columns) -> Array:
        """[units, arms]: what each adds to the chance of work."""
        course = np.array([0.14, 0.05, -0.04])[state["schooling"]] - 0.002 * (state["age"] - 40)
        placement = np.where(state["months_out"] > 8, 0.15, 0.02)
        return np.stack([0 * course, course, placement, 0 * course], 1)

    def advance(self, state: Columns, actions: Columns, rng: Generator) -> Step:
        chance = 0.36 + 0.04 * state["schooling"] - 0.1 * np.tanh(state["months_out"] / 12)
        chance += 0.22 * state["readiness"] + self._effects(state)[np.arange(len(chance)), actions["help"]]
        return Step(rng.random(len(chance)) < chance, chance)

    def behaviour(self, state: Columns, rng: Generator) -> Columns:
        preferences = np.outer(state["readiness"], [0, -0.4, -0.4, 1.8])
        preferences[:, 1] += 0.3 * (state["schooling"] - 1)
        arm, chance = draw_softmax(preferences, rng)
        return {"help": arm, "propensity": chance}

    def rule(self, state: Columns, weights: Array) -> Columns:
        return {"help": self._effects(state).argmax(1)}
