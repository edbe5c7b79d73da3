"""What each logged state was worth under the logged behaviour, and so what each step gained."""

import math
from dataclasses import dataclass, replace

import numpy as np

from pdmbrl.privacy.gate import Gate
from pdmbrl.privacy.statistics import Floats
from pdmbrl.privacy.units import Indices
from pdmbrl.stages.shared.records import Records
from pdmbrl.stages.shared.regression import Inputs, cell_means, outliers, whole_mean
from pdmbrl.stages.shared.returns import returns_to_go
from pdmbrl.stages.shared.shrinkage import denoised, shrunk_together
from pdmbrl.stages.shared.steps import Steps, Table
from pdmbrl.stages.shared.tails import measure_tails

VALUE_QUESTIONS, CELL_VALUE_QUESTIONS = 5, 3
_SHORT_TRACE = 0.5
_MOST_CROSSED, _FURTHEST_CROSSED = 18, 3.0


@dataclass(frozen=True)
class Values:
    """Sensitive: the `rewards` and the fitted `values`, each [rows]."""

    steps: Steps
    rewards: Floats
    discount: float
    values: Floats
    surprise: float
    """Noised: how far a large reward lies from the usual. Rare ones would not show in other tails."""
    spread: float = 1.0
    """Noised: roughly that of a step's advantage."""

    def advantages(self, trace: float) -> Table:
        """[rows]. At a `trace` of 0 they rest on the next state's value, and at 1 on the rewards alone.

        An episode that is cut off is taken to go on from its last state.
        """
        data = self.steps.records.data
        errors = (
            self.rewards + self.discount * self.steps.following(self.values) * ~data.terminated - self.values
        )
        return (returns_to_go(data, errors, self.discount * trace) if trace else errors).astype(np.float32)

    def plus(self, correction: Floats | Table) -> "Values":
        return replace(self, values=self.values + correction)


def fit_values(inputs: Inputs, rewards: Floats, discount: float, gate: Gate[Records]) -> Values:
    """Quadratic in the `inputs`, which are about white. Each part counts as far as it stands out."""
    steps = inputs.steps
    usual = whole_mean(steps, rewards[:, None], gate, "values").mean.item()
    furthest = np.zeros(steps.records.count)
    np.maximum.at(furthest, steps.records.row_units, np.abs(rewards - usual))
    # By their roots, so that a few large rewards fill a bin together.
    tail = measure_tails(np.sqrt(furthest)[:, None], np.ones(1), np.ones(1), gate, "surprises")
    constant = np.full(len(rewards), usual / max(1 - discount, 1 / steps.length))
    values = Values(
        steps, rewards, discount, constant, tail.is_seen.item() * tail.passed_by(outliers(gate)) ** 2
    )
    values = _with_linear(values, inputs, 1.0, gate)
    values = values.plus(_quadratic(inputs, values, gate))
    return _with_linear(values, inputs, _SHORT_TRACE, gate)


def with_cell_values(values: Values, cells: Indices, size: int, gate: Gate[Records]) -> Values:
    """With a correction for each of `size` cells."""
    for trace in (1.0, *[0.0] * (CELL_VALUE_QUESTIONS - 1)):
        scale = values.spread * (1 + trace)
        errors = (values.advantages(trace) / scale)[:, None, None]
        means = cell_means(values.steps, cells[:, None], errors, size, gate, "cell_values")
        values = values.plus(scale * means[cells, 0])
    return values


def _with_linear(values: Values, inputs: Inputs, trace: float, gate: Gate[Records]) -> Values:
    found = inputs.whole_moments(
        values.advantages(trace)[:, None],
        gate,
        "values",
        values.surprise * math.sqrt(inputs.features.shape[1]),
    )
    slopes = shrunk_together(found.mean[1:, 0], found.variance).astype(np.float32)
    # A short trace has less chance in it, but shows only a part of the values' error.
    gain = 1 + (1 - trace) * values.discount
    spread = math.sqrt(found.scatter * gate.count * values.steps.rows / found.mean.size)
    return replace(values.plus(gain * (found.mean[0, 0] + inputs.features[:, 1:] @ slopes)), spread=spread)


def _quadratic(inputs: Inputs, values: Values, gate: Gate[Records]) -> Floats:
    errors = values.advantages(1.0)
    steps, features = (
        inputs.steps,
        inputs.features[:, 1 : 1 + _MOST_CROSSED].clip(-_FURTHEST_CROSSED, _FURTHEST_CROSSED),
    )
    found = Inputs(steps, features).whole_moments(
        features * errors[:, None], gate, "values", values.surprise * features.shape[1]
    )
    form = denoised(found.mean, found.variance - found.noise**2 / 2).astype(np.float32) / 2
    fitted = np.einsum("ij,ij->i", features @ form, features) - np.trace(form)
    # That size is right for Gaussian features alone, so it is measured.
    unit = fitted[:, None] / max(np.linalg.norm(form), 1e-30)
    size = whole_mean(steps, unit * np.column_stack([errors, fitted]), gate, "values", values.surprise)
    along, square = size.mean[0]
    scaled: Floats = fitted * np.clip(along / max(square, size.noise, 1e-300), 0, 1.5)
    return scaled
