"""Stays in a made-up clinic, which says nothing about how to treat anyone. The outcome is survival.

A patient's state is one of 400 codes, for 50 conditions at 8 grades of severity. A code's name tells neither.
Each condition answers best to one drug, and graver cases need more of it. The staff know that only in part.
"""

import numpy as np
from numpy.random import Generator

from experiments.benchmark.simulator import Array, Columns, Simulator, Step, draw_softmax, logistic

CONDITIONS, GRADES, DRUGS, DOSES = 50, 8, 4, 3
RELAPSE_CHANCE = 0.05


class Clinic(Simulator):
    units, horizon, epsilons = 15_000, 40, (1.0, 8.0)
    least_scored_units = 15_000

    def __init__(self) -> None:
        rng = np.random.default_rng(list(b"clinic"))
        self.codes = np.char.mod("k%03d", rng.permutation(CONDITIONS * GRADES)).reshape(CONDITIONS, GRADES)
        self.prevalence = rng.dirichlet(np.full(CONDITIONS, 0.8))
        needed = np.linspace(0, DOSES - 1, GRADES) + rng.normal(0, 0.4, (CONDITIONS, 1))
        misdosing = (np.arange(DOSES) - needed[..., None]) ** 2
        suitability = rng.normal(0, 0.35, (CONDITIONS, DRUGS))
        # [conditions, grades, drug and dose]: the log-odds of getting better.
        self.benefits = (suitability[:, None, :, None] - 0.2 * misdosing[:, :, None]).reshape(
            CONDITIONS, GRADES, -1
        )
        self.preferences = 1.5 * self.benefits + rng.normal(0, 0.7, (CONDITIONS, 1, DRUGS * DOSES))
        self.keys = {
            "columns": {
                "obs": ["code"],
                "categorical": ["code"],
                "action": ["drug", "dose"],
                "outcome": "survived",
            },
            "action_values": {"drug": [f"drug_{place}" for place in range(DRUGS)], "dose": [1, 2, 3]},
        }

    def start(self, count: int, rng: Generator) -> Columns:
        condition = rng.choice(CONDITIONS, count, p=self.prevalence)
        return {"condition": condition, "grade": rng.binomial(GRADES - 1, 0.5, count)}

    def observe(self, state: Columns) -> Columns:
        return {"code": self.codes[state["condition"], state["grade"]]}

    def advance(self, state: Columns, actions: Columns, rng: Generator) -> Step:
        count, grade = len(state["grade"]), state["grade"]
        benefit = self.benefits[state["condition"], grade, actions["drug"] * DOSES + actions["dose"]]
        moves = np.where(rng.random(count) < logistic(0.45 + benefit), -1, 1)
        state["grade"] = (grade + moves).clip(0, GRADES - 1)
        other = rng.choice(CONDITIONS, count, p=self.prevalence)
        state["condition"] = np.where(rng.random(count) < RELAPSE_CHANCE, other, state["condition"])
        death = 0.4 * logistic(1.2 * (grade - 6.0))
        discharge = 1 - death if state["step"] == self.horizon - 1 else 0.6 * logistic(1.5 * (1.0 - grade))
        fate = rng.random(count)
        return Step(fate < discharge, discharge, fate < discharge + death, discharge + death)

    def behaviour(self, state: Columns, rng: Generator) -> Columns:
        return _treatment(draw_softmax(self.preferences[state["condition"], state["grade"]], rng)[0])

    def rule(self, state: Columns, weights: Array) -> Columns:
        return _treatment(self.benefits.argmax(-1)[state["condition"], state["grade"]])


def _treatment(pair: Array) -> Columns:
    return {"drug": pair // DOSES, "dose": pair % DOSES}
