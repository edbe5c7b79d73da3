"""Tasks whose log is a table, simulated for all units at once."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from numpy.random import Generator
from numpy.typing import NDArray

from experiments.benchmark.task import Keys, Predictor, Task

Array = NDArray[Any]
Columns = dict[str, Array]
Actor = Callable[[Columns], Columns]
"""From the simulator's state to each action column [units]. A discrete action is its place in its list."""

# Logs, scores and the search never share a stream of random numbers.
LOGS, BEHAVIOUR, SCORING, SEARCH = range(4)
SCORED_STEPS = 100_000
SEARCH_ROUNDS, CANDIDATES, ELITES = 8, 32, 6


@dataclass(frozen=True)
class Step:
    """A log holds what was drawn. A score adds up expectations instead, which makes it far steadier."""

    reward: Array
    expected_reward: Array
    ended: Array | bool = False
    end_chance: Array | float = 0.0


def logistic(values: Array) -> Array:
    return np.exp(-np.logaddexp(0, -values))


def draw_softmax(preferences: Array, rng: Generator) -> tuple[Array, Array]:
    """One option for each row of `preferences` [units, options], and the chance that it had."""
    chosen = (preferences + rng.gumbel(size=preferences.shape)).argmax(1)
    log_chances = preferences[np.arange(len(chosen)), chosen] - np.logaddexp.reduce(preferences, 1)
    return chosen, np.exp(log_chances)


class Simulator(Task):
    """A subclass draws the same random numbers whatever the actions, so all policies meet the same luck."""

    units: int
    horizon: int
    keys: Keys
    """They name `columns.action`, and `columns.outcome` if the reward is one."""
    rule_size = 0
    """How many weights `rule` takes."""
    least_scored_units = 600

    @abstractmethod
    def start(self, count: int, rng: Generator) -> Columns:
        """The first state of `count` units, with all that is hidden."""

    @abstractmethod
    def observe(self, state: Columns) -> Columns:
        """The columns that a log shows."""

    @abstractmethod
    def advance(self, state: Columns, actions: Columns, rng: Generator) -> Step:
        """Replace the entries of `state` with the next step's. `state["step"]` counts from 0."""

    @abstractmethod
    def behaviour(self, state: Columns, rng: Generator) -> Columns:
        """The logged actions, and their `propensity` if it is logged."""

    @abstractmethod
    def rule(self, state: Columns, weights: Array) -> Columns:
        """The reference policy, given its weights. It reads nothing that is hidden.

        The search gives weights [candidates, 1, rule_size], and `advance` then gets [candidates, units].
        """

    @cached_property
    def best_weights(self) -> Array:
        """Found by the cross-entropy method, from a standard normal."""
        rng = np.random.default_rng(SEARCH)
        centre, spread = np.zeros(self.rule_size), np.ones(self.rule_size)
        for turn in range(SEARCH_ROUNDS if self.rule_size else 0):
            tried = rng.normal(centre, spread, (CANDIDATES, 1, self.rule_size))
            count = 8 + 1000 // self.horizon
            returns = self._returns(lambda state, tried=tried: self.rule(state, tried), count, [SEARCH, turn])
            elites = tried[np.argsort(returns)[-ELITES:], 0]
            centre, spread = elites.mean(0), (spread + elites.std(0)) / 2
        return centre

    def reference(self, state: Columns) -> Columns:
        return self.rule(state, self.best_weights)

    def logged(self, seed: int) -> Actor:
        rng = np.random.default_rng([BEHAVIOUR, seed])
        return lambda state: self.behaviour(state, rng)

    def play(self, actor: Actor, count: int, seed: list[int]) -> Iterator[tuple[Columns, Columns, Step]]:
        """Each step's state, actions and result. Units that have ended keep their rows."""
        rng = np.random.default_rng(seed)
        state = self.start(count, rng)
        for step in range(self.horizon):
            before = state | {"step": np.array(step)}
            state, actions = dict(before), actor(before)
            yield before, actions, self.advance(state, actions, rng)

    def mean_return(self, actor: Actor) -> float:
        count = max(SCORED_STEPS // self.horizon, self.least_scored_units)
        return float(self._returns(actor, count, [SCORING]))

    def _returns(self, actor: Actor, count: int, seed: list[int]) -> Array:
        total, survival = 0.0, 1.0
        for _, _, step in self.play(actor, count, seed):
            total, survival = total + survival * step.expected_reward, survival * (1 - step.end_chance)
        return np.mean(total, -1)

    def references(self) -> tuple[float, float]:
        return self.mean_return(self.logged(0)), self.mean_return(self.reference)

    def true_return(self, policy: Predictor) -> float:
        return self.mean_return(self.acting(policy))

    def acting(self, policy: Predictor) -> Actor:
        """It remembers what it saw, so it serves for one play."""
        names, listed, memory = self.keys["columns"]["action"], self.keys.get("action_values", {}), None

        def actor(state: Columns) -> Columns:
            nonlocal memory
            actions, memory = policy.predict(self.observe(state), memory)
            return {
                name: _places(column, listed[name]) if name in listed else column.astype(float)
                for name, column in zip(names, actions.T, strict=True)
            }

        return actor

    def spelled(self, actions: Columns) -> Columns:
        """The actions in a log's own values."""
        listed = self.keys.get("action_values", {})
        return {
            name: np.array(listed[name])[column] if name in listed else column
            for name, column in actions.items()
        }

    def table(self, seed: int) -> pd.DataFrame:
        roles, is_open, parts = self.keys["columns"], np.ones(self.units, bool), []
        for state, actions, step in self.play(self.logged(seed), self.units, [LOGS, seed]):
            rows = {"unit": np.arange(self.units), "step": state["step"]}
            rows |= self.observe(state) | self.spelled(actions)
            if "outcome" in roles:
                is_last = step.ended | (state["step"] == self.horizon - 1)
                rows[roles["outcome"]] = np.where(is_last, step.reward, np.nan)
            else:
                rows["reward"] = step.reward
            if "terminated" in roles:
                rows[roles["terminated"]] = step.ended.astype(int)
            parts.append({name: np.broadcast_to(rows[name], self.units)[is_open] for name in rows})
            is_open &= np.logical_not(step.ended)
        table = pd.DataFrame({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})
        return table.sort_values(["unit", "step"], ignore_index=True)

    def write(self, folder: Path, seed: int) -> Keys:
        table = self.table(seed)
        table = table.astype(dict.fromkeys(table.select_dtypes(float), np.float32))
        pyarrow.csv.write_csv(pa.Table.from_pandas(table), path := folder / "log.csv")
        columns = self.keys["columns"] | {"episode": "unit", "step": "step"}
        return self.keys | {"dataset": str(path), "columns": columns}


def _places(column: Array, values: list[Any]) -> Array:
    places = pd.Index(values).get_indexer(column)
    if (places < 0).any():
        raise ValueError(f"The policy gave {column[places < 0][0]!r}, which is none of {values}.")
    return places
