"""The study's tasks, and what a policy truly does to their reward and a side effect, in each cohort."""

from pathlib import Path

import numpy as np
from numpy.random import Generator

from experiments.benchmark import catalogue
from experiments.benchmark.random_problem import RandomProblem
from experiments.benchmark.simulator import SCORING, Actor, Array, Columns, Simulator, logistic
from experiments.benchmark.task import Keys

NAMES = ["random-200..219"]
EVERYONE, REWARD, SIDE_EFFECT = "all", "reward", "side_effect"
# By a standard normal: 60%, 30% and 10% of the units.
COHORTS, _CUTS = np.array(["large", "middling", "small"]), (0.253, 1.282)
_SCORED_LOGS = 4

Truth = dict[str, dict[str, float]]
"""By measure, and then by cohort."""


class WithCohorts(RandomProblem):
    """A unit's cohort goes by the first value of its last number, and is observed at every step.

    The side effect follows the first action and the first stock. It is a rare harm in tasks with an even
    number, and a noisy cost in the others.
    """

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.is_harm = number % 2 == 0

    def start(self, count: int, rng: Generator) -> Columns:
        state = super().start(count, rng)
        return state | {"cohort": COHORTS[np.searchsorted(_CUTS, state["features"][:, self.numbers - 1])]}

    def observe(self, state: Columns) -> Columns:
        return super().observe(state) | {"cohort": state["cohort"]}

    def expected_side_effect(self, state: Columns, actions: Columns) -> Array:
        amounts, option = self._decoded(actions)
        level = amounts[:, 0] if self.design.amounts else 2 * option / (self.design.options - 1) - 1
        level = level + 0.5 * np.tanh(state["features"][:, 0])
        return logistic(level - np.log(12 * self.horizon)) if self.is_harm else 2 + level

    def behaviour(self, state: Columns, rng: Generator) -> Columns:
        actions = super().behaviour(state, rng)
        mean = self.expected_side_effect(state, actions)
        drawn = rng.random(len(mean)) < mean if self.is_harm else mean * rng.gamma(4, 0.25, len(mean))
        return actions | {SIDE_EFFECT: drawn.astype(float)}

    def write(self, folder: Path, seed: int) -> Keys:
        keys = super().write(folder, seed)
        keys["columns"] |= {
            role: [*keys["columns"].get(role, ()), "cohort"] for role in ("obs", "categorical")
        }
        return keys


def task_named(name: str) -> Simulator:
    task = catalogue.task_named(name)
    if not isinstance(task, Simulator):
        raise SystemExit(
            f"{name} has no table for a log. Name a random task, clinic, homes, pricing or trial."
        )
    return WithCohorts(int(name.removeprefix("random-"))) if isinstance(task, RandomProblem) else task


def truth(task: Simulator, actor: Actor) -> Truth:
    """From expectations, over several times the units of a log."""
    count, has_cohorts = _SCORED_LOGS * task.units, isinstance(task, WithCohorts)
    totals, survival = {}, np.ones(count)
    for state, actions, step in task.play(actor, count, [SCORING]):
        measures = {REWARD: step.expected_reward}
        measures |= {SIDE_EFFECT: task.expected_side_effect(state, actions)} if has_cohorts else {}
        totals = {name: totals.get(name, 0.0) + survival * values for name, values in measures.items()}
        survival = survival * (1 - step.end_chance)
    members = {EVERYONE: slice(None)} | {name: state["cohort"] == name for name in COHORTS if has_cohorts}
    return {
        measure: {str(name): float(values[own].mean()) for name, own in members.items()}
        for measure, values in totals.items()
    }
