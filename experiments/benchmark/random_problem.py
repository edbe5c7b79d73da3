"""A numbered family of decision problems.

A unit has *features*: a chain of stocks, drivers, facts, and a level for each category. A few *terms*, each
of one or two features, decide the ideal amounts, each option's bonus and the stocks' drift. A step's *worth*
is high near the ideal amounts, with a good option, and with the stocks in a good place. Actions also feed
the stocks, so what is best at once is seldom best in the end. The reward and the chance of an ending follow.

The reference policy knows these rules. It maximises the step's worth plus a price on what flows into each
stock, and those prices are searched for. Nothing that is hidden drives both the logged actions and results.
"""

import numpy as np
from numpy.random import Generator

from experiments.benchmark.designs import Design
from experiments.benchmark.simulator import Array, Columns, Simulator, Step, draw_softmax, logistic

TERMS, MODE_SWITCH_CHANCE, DRIVER_MEMORY = 8, 0.15, 0.85


class RandomProblem(Simulator):
    epsilons = (1.0, 3.0, np.inf)

    def __init__(self, number: int) -> None:
        rng = np.random.default_rng([number, *b"random problem"])
        self.design = design = Design.draw(rng)
        self.horizon, self.units, self.description = design.horizon, design.units, str(design)
        self.numbers = design.stocks + design.drivers + design.facts
        self.width = self.numbers + 2
        self.rule_size = 2 * design.stocks if design.horizon > 1 else 0
        self._draw_rules(rng)
        self._draw_columns(rng)

    def _draw_rules(self, rng: Generator) -> None:
        design = self.design

        def sparse(*shape: int) -> Array:
            return rng.normal(0, np.sqrt(2 / shape[-2]), shape) * (rng.random(shape) < 0.5)

        self.mode_levels, self.site_levels = (
            rng.normal(size=count) if count else np.zeros(1) for count in (design.modes, design.sites)
        )
        is_present = np.r_[np.ones(self.numbers, bool), design.modes > 0, design.sites > 0]
        self.read = rng.choice(np.flatnonzero(is_present), (2, TERMS))
        self.cuts = rng.normal(0, 0.6, TERMS)
        self.ideal, self.bonus = sparse(TERMS + 1, design.amounts), sparse(TERMS + 1, design.options)
        self.drift, self.baseline = sparse(TERMS + 1, design.stocks), sparse(TERMS + 1, 1)[:, 0]
        self.ideal_shifts = rng.normal(0, 0.25, (design.options, design.amounts))
        self.curvature = rng.uniform(0.6, 1.6) / max(design.amounts, 1)
        self.amount_flows = rng.normal(0, max(design.amounts, 1) ** -0.5, (design.amounts, design.stocks))
        self.option_flows = rng.normal(0, 0.7, (design.options, design.stocks)) * (design.options > 1)
        self.rates = 1 / rng.uniform(1, 1 + design.horizon / 6, design.stocks)
        self.stake, self.setpoint = rng.uniform(0.3, 1.5), rng.normal(0, 0.5)
        self.habits = sparse(design.teams, self.width + 1, design.amounts + design.options)
        self.skills = design.skill * (np.linspace(0.4, 1.6, design.teams) if design.teams > 1 else np.ones(1))

    def _draw_columns(self, rng: Generator) -> None:
        design = self.design
        self.is_skewed = rng.random(self.numbers) < 0.25
        self.scales = 10.0 ** rng.integers(-1, 4, self.numbers)
        self.origins = rng.choice([0, 0, 5, 30], self.numbers)
        self.reward_unit = 10.0 ** rng.integers(-1, 3)
        self.middles, self.half_ranges = np.array([(0, 1), (0.5, 0.5), (60, 40)])[rng.integers(3)]
        self.amount_names = [f"amount_{place}" for place in range(design.amounts)]
        categories = ["mode"] * bool(design.modes) + ["site"] * bool(design.sites)
        observed = [f"reading_{place}" for place in range(self.numbers)] + categories
        columns = {
            "obs": observed + ["volume"] * (design.rewards == "heavy"),
            "action": self.amount_names + ["option"] * (design.options > 1),
            "categorical": categories,
            "outcome": design.rewards == "outcome" and "succeeded",
            "terminated": design.rewards != "outcome" and design.ends and "ended",
            "propensity": design.propensities and "propensity",
        }
        self.keys = {"columns": {role: names for role, names in columns.items() if names}}
        if design.amounts:
            self.keys["action_low"] = float(self.middles - self.half_ranges)
            self.keys["action_high"] = float(self.middles + self.half_ranges)
        if design.options > 1:
            self.keys["action_values"] = {"option": [f"plan_{place}" for place in range(design.options)]}

    def start(self, count: int, rng: Generator) -> Columns:
        design, popularity = self.design, 1 / np.arange(2, len(self.site_levels) + 2)
        mode = rng.integers(len(self.mode_levels), size=count)
        site = rng.choice(len(popularity), count, p=popularity / popularity.sum())
        features = np.c_[
            rng.normal(size=(count, self.numbers)), self.mode_levels[mode], self.site_levels[site]
        ]
        state = {
            "features": features,
            "known": np.zeros_like(features),
            "mode": mode,
            "site": site,
            "volume": 0.3 + rng.pareto(2.2, count),
            "team": rng.integers(design.teams, size=count),
            "responsiveness": np.exp(rng.normal(0, design.hidden, (count, 1))),
            "fortune": rng.normal(0, design.hidden, count),
            "summed_worth": np.zeros(count),
        }
        return state | self._measured(state, rng)

    def _measured(self, state: Columns, rng: Generator) -> Columns:
        """Whoever acts knows each feature as it was last shown."""
        is_blank = rng.random(state["features"].shape[-2:]) < self.design.blanks
        is_blank[:, self.numbers :] = False
        return {"is_blank": is_blank, "known": np.where(is_blank, state["known"], state["features"])}

    def observe(self, state: Columns) -> Columns:
        numbers = np.where(state["is_blank"], np.nan, state["features"])[:, : self.numbers]
        numbers = (np.where(self.is_skewed, np.exp(0.6 * numbers), numbers) + self.origins).round(3)
        columns = {f"reading_{place}": column for place, column in enumerate((numbers * self.scales).T)}
        columns["volume"] = state["volume"].round(3)
        for name, levels in (("mode", self.mode_levels), ("site", self.site_levels)):
            columns[name] = np.array([f"{name}_{value}" for value in range(len(levels))])[state[name]]
        return {name: columns[name] for name in self.keys["columns"]["obs"]}

    def _terms(self, features: Array) -> Array:
        """[..., units, TERMS + 1]. Half are straight whatever the bends, and the last is a constant."""
        first, second = features[..., self.read[0]], features[..., self.read[1, 6:]]
        single, paired = first[..., 4:6] - self.cuts[4:6], first[..., 6:] - self.cuts[6:]
        if self.design.bends == "smooth":
            single, paired = 1.5 * np.cos(1.5 * single), 2.5 * np.tanh(paired) * np.tanh(second)
        elif self.design.bends == "thresholds":
            single, paired = 1.5 * np.sign(single), 3.0 * ((paired > 0) & (second > 0)) - 0.75
        return np.concatenate([first[..., :4], single, paired, np.ones_like(first[..., :1])], -1)

    def _comfort(self, stocks: Array) -> Array:
        """The first stock should be near a setpoint, and the last one high."""
        comfort = np.tanh(stocks[..., -1]) - np.tanh(0.5 * (stocks[..., 0] - self.setpoint) ** 2)
        return comfort - (self.design.bends == "thresholds") * (stocks[..., -1] < -0.8)

    def advance(self, state: Columns, actions: Columns, rng: Generator) -> Step:
        design, (amounts, option) = self.design, self._decoded(actions)
        features = np.broadcast_to(state["features"], (*option.shape, self.width))
        count, terms = option.shape[-1], self._terms(features)
        stocks, drivers, facts, _ = np.split(
            features, [design.stocks, design.stocks + design.drivers, self.numbers], -1
        )
        misses = amounts - 0.7 * np.tanh(terms @ self.ideal) - self.ideal_shifts[option]
        bonus = np.take_along_axis(0.5 * np.tanh(terms @ self.bonus), option[..., None], -1)[..., 0]
        comfort = self._comfort(stocks)
        worth = bonus - self.curvature * (misses**2).sum(-1) + self.stake * comfort
        worth = worth + 0.4 * np.tanh(terms @ self.baseline) + state["fortune"]

        flows = state["responsiveness"] * (amounts @ self.amount_flows + self.option_flows[option])
        flows = flows + 0.5 * np.tanh(terms @ self.drift) + 0.6 * stocks @ np.eye(design.stocks, k=1)
        shocks = design.chance * np.sqrt(self.rates) * rng.normal(size=(count, design.stocks))
        gusts = np.sqrt(1 - DRIVER_MEMORY**2) * rng.normal(size=(count, design.drivers))
        other_mode = rng.integers(len(self.mode_levels), size=count)
        state["mode"] = np.where(rng.random(count) < MODE_SWITCH_CHANCE, other_mode, state["mode"])
        levels = np.c_[self.mode_levels[state["mode"]], self.site_levels[state["site"]]]
        moved = [stocks + self.rates * (flows - stocks) + shocks, DRIVER_MEMORY * drivers + gusts, facts]
        state["features"] = np.concatenate([*moved, np.broadcast_to(levels, (*option.shape, 2))], -1)
        state["summed_worth"] = state["summed_worth"] + worth
        state |= self._measured(state, rng)

        sign = -1 if design.costs else 1
        end_chance = design.ends * logistic(-sign * (1.2 * comfort + 0.5) - np.log(self.horizon))
        ended = rng.random(count) < end_chance
        if design.rewards == "outcome":
            success = (state["step"] == self.horizon - 1) * logistic(1 + state["summed_worth"] / self.horizon)
            return Step((rng.random(count) < success) * ~ended, success * (1 - end_chance), ended, end_chance)
        drawn, expected = self._payments(sign * worth, state["volume"], rng)
        return Step(sign * self.reward_unit * drawn, sign * self.reward_unit * expected, ended, end_chance)

    def _payments(self, worth: Array, volume: Array, rng: Generator) -> tuple[Array, Array]:
        """As drawn, and as expected."""
        count = len(volume)
        if self.design.rewards == "plain":
            expected = worth + 3 * self.design.ends
            return expected + 2 * self.design.chance * rng.normal(size=count), expected
        if self.design.rewards == "heavy":
            expected = volume * np.logaddexp(0, 1 + 2 * worth)
            return expected * rng.exponential(size=count), expected
        expected = logistic(worth - np.log(20 + self.horizon))
        return rng.random(count) < expected, expected

    def appraise(self, state: Columns, weights: Array) -> tuple[Array, Array]:
        """With each option: the best amounts [..., units, options, amounts], and what they are worth."""
        stocks, terms = state["known"][..., : self.design.stocks], self._terms(state["known"])
        prices = np.zeros_like(stocks)
        if self.rule_size:
            level, slope = np.split(weights, 2, -1)
            prices = level + slope * np.tanh(stocks)
        ideal = 0.7 * np.tanh(terms @ self.ideal)[..., None, :] + self.ideal_shifts
        pull = (prices @ self.amount_flows.T)[..., None, :]
        amounts = np.clip(ideal + pull / (2 * self.curvature), -1, 1)
        values = (pull * amounts - self.curvature * (amounts - ideal) ** 2).sum(-1)
        return amounts, values + 0.5 * np.tanh(terms @ self.bonus) + prices @ self.option_flows.T

    def rule(self, state: Columns, weights: Array) -> Columns:
        amounts, values = self.appraise(state, weights)
        option = values.argmax(-1)
        return self._encoded(np.take_along_axis(amounts, option[..., None, None], -2)[..., 0, :], option)

    def behaviour(self, state: Columns, rng: Generator) -> Columns:
        design, team = self.design, state["team"]
        best, values = self.appraise(state, self.best_weights)
        rows, skill = np.arange(len(team)), self.skills[team, None]
        habits = (np.c_[state["known"], np.ones(len(team))] @ self.habits)[team, rows]
        usual_amounts, usual_options = np.split(0.7 * np.tanh(habits), [design.amounts], 1)
        merits = 0.6 * values / (np.ptp(values, axis=1, keepdims=True) + 0.1)
        option, chance = draw_softmax((skill * merits + (1 - skill) * usual_options) / design.breadth, rng)
        amounts = rng.normal(skill * best[rows, option] + (1 - skill) * usual_amounts, design.breadth)
        return self._encoded(amounts.clip(-1, 1), option) | (
            {"propensity": chance} if design.propensities else {}
        )

    def _encoded(self, amounts: Array, option: Array) -> Columns:
        scaled = np.moveaxis(self.middles + self.half_ranges * amounts, -1, 0)
        columns = dict(zip(self.amount_names, scaled, strict=True))
        return columns | ({"option": option} if self.design.options > 1 else {})

    def _decoded(self, actions: Columns) -> tuple[Array, Array]:
        if not self.amount_names:
            return np.zeros((*actions["option"].shape, 0)), actions["option"]
        amounts = (
            np.stack([actions[name] for name in self.amount_names], -1) - self.middles
        ) / self.half_ranges
        return amounts.clip(-1, 1), actions.get("option", np.zeros(amounts.shape[:-1], int))
