"""Shops that set a discount each day for two weeks. A few shops make most of the profit.

A discount sells more today, but customers come to expect it, and buy less when they get less than that.
"""

import numpy as np
from numpy.random import Generator

from experiments.benchmark.simulator import Array, Columns, Simulator, Step

DEEPEST_DISCOUNT = 0.5


class Pricing(Simulator):
    units, horizon, rule_size = 5000, 14, 4

    def __init__(self, variation: float) -> None:
        """With no `variation` around the logged rule, the log cannot show what another discount would do."""
        self.variation = variation
        self.keys = {
            "columns": {
                "obs": ["visitors", "margin", "expected_discount", "bargain_hunting"],
                "action": ["discount"],
                "external": ["margin", "bargain_hunting"],
            },
            "action_low": 0,
            "action_high": DEEPEST_DISCOUNT,
        }

    def start(self, count: int, rng: Generator) -> Columns:
        audience = 60 * (0.15 + rng.pareto(1.8, count))
        return {
            "audience": audience,
            "visitors": np.ceil(audience * rng.gamma(20, 1 / 20, count)),
            "margin": rng.uniform(0.5, 0.8, count).round(2),
            "expected_discount": rng.uniform(0.05, 0.25, count),
            "bargain_hunting": rng.normal(size=count),
        }

    def observe(self, state: Columns) -> Columns:
        return {name: state[name].round(3) for name in self.keys["columns"]["obs"]}

    def advance(self, state: Columns, actions: Columns, rng: Generator) -> Step:
        count, discount = len(state["audience"]), actions["discount"].clip(0, DEEPEST_DISCOUNT)
        surprise = discount - state["expected_discount"]
        appeal = (2.2 + 0.7 * np.tanh(state["bargain_hunting"])) * discount + 1.2 * surprise
        profit = 3 * state["visitors"] * np.exp(appeal) * (state["margin"] - discount)
        state["expected_discount"] = state["expected_discount"] + 0.3 * surprise
        state["bargain_hunting"] = 0.7 * state["bargain_hunting"] + rng.normal(0, 0.7, count)
        state["visitors"] = np.ceil(state["audience"] * rng.gamma(20, 1 / 20, count))
        return Step(profit * rng.gamma(4, 1 / 4, count), profit)

    def behaviour(self, state: Columns, rng: Generator) -> Columns:
        discount = rng.normal(0.12 + 0.02 * state["bargain_hunting"], self.variation)
        return {"discount": discount.clip(0, DEEPEST_DISCOUNT).round(3)}

    def rule(self, state: Columns, weights: Array) -> Columns:
        base, on_margin, on_hunting, on_expectation = np.moveaxis(weights, -1, 0)
        discount = 0.2 + 0.1 * base + (1 + 0.5 * on_margin) * (state["margin"] - 0.65)
        discount = discount + 0.1 * on_hunting * np.tanh(state["bargain_hunting"])
        return {"discount": discount + 0.5 * on_expectation * (state["expected_discount"] - 0.2)}
