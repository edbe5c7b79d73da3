"""What actions gained in the logs themselves, by one regression for discrete, continuous and mixed actions.

Each step's advantage is regressed on its features times its action's departure from the usual. A departure
has a mean of 0 in any state, so a poor value function adds variance and little bias.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from pdmbrl.models.improvement import Improvement, cell_weight, check_advantages
from pdmbrl.models.parts import Part
from pdmbrl.privacy.budget import Request
from pdmbrl.privacy.gate import Gate
from pdmbrl.privacy.statistics import Floats
from pdmbrl.stages.shared.cells import CellTable, measure_cells
from pdmbrl.stages.shared.departures import (
    CALIBRATION_ROUNDS,
    DEPARTURE_MEANS,
    Departures,
    measure_departures,
)
from pdmbrl.stages.shared.effects import Effects, Skill, measure_curvature, measure_effects, measure_skill
from pdmbrl.stages.shared.records import Records
from pdmbrl.stages.shared.regression import measure_steps, whole_mean
from pdmbrl.stages.shared.returns import step_rewards
from pdmbrl.stages.shared.values import (
    CELL_VALUE_QUESTIONS,
    VALUE_QUESTIONS,
    Values,
    fit_values,
    with_cell_values,
)
from pdmbrl.stages.stage import Parts, Stage

# For each mechanism, its part of a share and its rounds.
_GROUNDWORK = {
    "rows": (0.012, 1),
    "features": (0.06, 1),
    "calibration": (0.09, CALIBRATION_ROUNDS),
    "habits": (0.04, DEPARTURE_MEANS),
    "values": (0.56, VALUE_QUESTIONS),
    "checks": (0.05, 4),
    "surprises": (0.08, 1),
    "tail": (0.108, 7 + DEPARTURE_MEANS + VALUE_QUESTIONS),
}
_FOR_CELLS = {
    "cell_values": (0.12, CELL_VALUE_QUESTIONS),
    "cell_effects": (0.86, 1),
    "cell_scatter": (0.02, 1),
}
# A linear fit is taken to be off by this part of its size, however exactly it is measured.
_MISFIT = 0.35
# In spreads of reward.
_REACH_OF_THE_LOSS = 4.0
_LEAST_SURENESS = 0.3
# A last reward that is this much of an episode's is not discounted at all.
_LIKE_AN_OUTCOME = 0.5
# The log-odds that one error of effect adds to a discrete action, in an episode of one step.
_ODDS_PER_ERROR = 2.5


@dataclass(frozen=True)
class Advantages(Stage):
    share: float
    """For the groundwork: the features, the calibration of the clone, and the values of states."""
    effects_share: float
    """For the regression itself."""
    cells_share: float = 0.0
    """For a table of effects by value, where a category has many values."""
    skill_share: float = 0.0
    """For what the behaviour's own preference among discrete actions is worth."""
    trace: float = 0.8
    """The lambda of the advantages. It falls as far as the state is a cell, which has a value of its own."""
    step: float = 0.5
    """In half-ranges: how far an amount moves where its effect is sure, in an episode of one step."""
    compounding_steps: float = 150.0
    """The length of an episode at which every step is halved, since a policy's departures add up."""

    def requests(self) -> list[Request]:
        shares = (
            (_GROUNDWORK, self.share),
            ({"effects": (1.0, 1)}, self.effects_share),
            (_FOR_CELLS, self.cells_share),
            ({"skill": (1.0, 2)}, self.skill_share),
        )
        return [
            Request(f"advantages_{name}", part * share, rounds=rounds)
            for mechanisms, share in shares
            for name, (part, rounds) in mechanisms.items()
        ]

    # One unit's overflow stays in its own rows, and the gate counts those as zero.
    @np.errstate(all="ignore")
    def fit(self, gate: Gate[Records], earlier: Parts) -> Part:
        gate, schema = gate.within("advantages_"), earlier.spaces.schema
        length = max(earlier.lengths.typical_length or earlier.lengths.horizon, 1)
        if (steps := measure_steps(gate, length)) is None:
            return Part()
        blank = Improvement(schema)
        departures = measure_departures(earlier.release.behaviour, steps, gate)
        rewards = step_rewards(gate.records.data, earlier.formula)
        discount = 1.0 if schema.outcome else _discount(rewards, length, gate)
        values = fit_values(departures.features.inputs, rewards, discount, gate)
        weight = cell_weight(schema) if self.cells_share and departures.cells is not None else 0.0
        if weight and departures.cells is not None:
            values = with_cell_values(values, departures.cells, len(blank.cell_effects), gate)
            # "Other" lumps states together, whose differences would pass for the actions'.
            is_other = departures.cells == len(blank.cell_effects) - 1
            weights = departures.weights * (1 - weight**4 * is_other).astype(np.float32)
            departures = replace(departures, weights=weights)
        # A category may prove to have few values, and its table's budget must not be lost then.
        is_spare = self.cells_share > self.effects_share and not weight
        name = "cell_effects" if is_spare else "effects"
        trace = self.trace * (1 - weight)
        skill = measure_skill(departures, values, trace, gate) if self.skill_share else Skill()
        if (effects := measure_effects(departures, values, trace, skill, gate, name)) is None:
            return Part()
        table = None
        if weight:
            table = measure_cells(departures, values, effects, len(blank.cell_effects), weight, gate)

        found = self._improvement(departures, effects, skill, table, length, gate)
        sizes, errors = _sizes_and_errors(departures, effects, table)
        summary = {
            "size": math.hypot(*sizes),
            "error": math.hypot(*errors),
            "discount": discount,
            "evidence": effects.evidence + (table.evidence if table else 0.0),
            "outlying": _outlying(values, earlier, gate),
        }
        tensors = {name: torch.from_numpy(part).float() for name, part in found.items()}
        part = Part(blank.state_dict() | tensors, summary)
        try:
            check_advantages(schema, part)
        except ValueError:  # An overflow must not cost the run its other parts.
            return Part()
        return part

    def _improvement(
        self,
        departures: Departures,
        effects: Effects,
        skill: Skill,
        table: CellTable | None,
        length: int,
        gate: Gate[Records],
    ) -> dict[str, Floats]:
        """The tensors of an `Improvement`, and the projection from its regressors to the features."""
        sizes, errors = _sizes_and_errors(departures, effects, table)
        widths = [block.stop - block.start for block in departures.blocks]
        licence = 1 / (1 + length / self.compounding_steps)
        # The more the behaviour's own preference is worth, the more it takes to overrule it.
        doubts = np.sqrt(errors**2 + (_MISFIT * sizes) ** 2 + skill.size**2)
        # A choice has no curvature to stop it from overshooting, so the licence counts twice.
        rates = np.repeat(_ODDS_PER_ERROR * licence**2 / doubts, widths)
        if amounts := widths[0]:
            slope = math.hypot(sizes[0], errors[0])
            # A step in a wrong direction costs more than a right one gains, so an unsure one is far shorter.
            step = self.step * licence * max(sizes[0] / slope, _LEAST_SURENESS) ** 3
            assumed = slope / math.sqrt(amounts) * departures.spreads / (2 * step)
            rates[:amounts] = 0.5 / measure_curvature(assumed, departures, effects, gate)
        projection = departures.features.projection[:, : len(effects.coefficients)]
        coefficients = projection @ effects.coefficients
        # The last regressors are the clone's own choices.
        coefficients[-len(rates) :] += np.diag(skill.slope * (np.arange(len(rates)) >= amounts))
        return {
            "calibration": departures.calibration,
            "effects": coefficients,
            "rates": rates,
            "centring": np.array(licence),
            "spreads": departures.spreads,
            "projection": projection,
        } | ({"cell_effects": table.effects, "cell_steps": table.steps} if table else {})


def _discount(rewards: Floats, length: int, gate: Gate[Records]) -> float:
    """Far rewards add more chance than evidence. But a payment at the end must count, as an outcome does."""
    records, data = gate.records, gate.records.data
    sizes = np.abs(rewards)
    shares = sizes[data.last_rows] / np.add.reduceat(sizes, data.offsets[:-1])
    # Beyond an even share, from -1 to 1.
    excess = np.nan_to_num((data.lengths * shares - 1) / np.maximum(data.lengths - 1, 1))
    votes = records.unit_means(excess * data.terminated[data.last_rows])
    found = gate.mean("checks", [votes[:, None]], 1.0).item() - 2 * gate.mean_noise("checks", 1.0)
    return 1 - float(np.clip(1 - found / _LIKE_AN_OUTCOME, 0, 1)) / (1.5 * math.sqrt(length) - 0.5)


def _sizes_and_errors(
    departures: Departures, effects: Effects, table: CellTable | None
) -> tuple[Floats, Floats]:
    """Each [blocks], of the regression and the `table` together."""
    if table is None:
        return effects.sizes, effects.errors
    # The table's figures are for one amount, or one group.
    slots = np.sqrt([len(departures.spreads), *[1] * (len(departures.blocks) - 1)])
    return np.hypot(effects.sizes, slots * table.size), np.hypot(effects.errors, slots * table.error)


def _outlying(values: Values, earlier: Parts, gate: Gate[Records]) -> float:
    """A rare, large cost is all but lost on the dynamics. See `Summary.outlying`."""
    world, data = earlier.release.simulator, gate.records.data
    is_replaced = earlier.formula and not earlier.formula.names_reward
    if data.rewards is None or not world.schema.step_rewards or is_replaced:
        return 0.0
    distances = np.abs(data.rewards - float(world.targets.centre[-1]))
    beyond = np.maximum(distances - _REACH_OF_THE_LOSS * float(world.targets.scale[-1]), 0)
    # A model of endings learns the last rewards.
    beyond *= ~(data.terminated & (world.ending is not None))
    found = whole_mean(values.steps, beyond[:, None], gate, "checks", values.surprise)
    return max(found.mean.item() - found.noise, 0.0) * found.is_seen * values.steps.length
