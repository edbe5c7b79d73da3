"""Decorrelating the networks' inputs. Clipped, noised updates learn faint directions slowly otherwise."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pdmbrl.models.parts import Part
from pdmbrl.models.scalers import whitening
from pdmbrl.models.whitening import whitened_count
from pdmbrl.privacy.budget import Request
from pdmbrl.privacy.gate import Gate
from pdmbrl.privacy.statistics import Floats, correlation
from pdmbrl.stages.shared.examples import on_device
from pdmbrl.stages.shared.records import Records, drawn_rows
from pdmbrl.stages.stage import Parts, Stage

_ROWS_PER_UNIT = 256
# Whitening lifts no direction by more than the root of one over this, however little noise there is.
_SMALLEST_EIGENVALUE = 0.02


@dataclass(frozen=True)
class Whitening(Stage):
    """Its tensors are the matrices for the clone's `states` and for the dynamics' `inputs`."""

    share: float
    with_actions: bool = True
    """Whether there will be dynamics, whose inputs hold the action too."""

    def requests(self) -> list[Request]:
        return [Request("whitening", self.share)]

    def fit(self, gate: Gate[Records], earlier: Parts) -> Part:
        world, data, schema = earlier.release.simulator, gate.records.data, earlier.spaces.schema
        inputs = schema.state_width + schema.action_width * self.with_actions
        size, whitened = whitened_count(schema.state_width), whitened_count(inputs, schema.state_width)
        # Actions that are left out of the matrix still have their size measured.
        sums_up_actions = self.with_actions and whitened < inputs
        if not (self.share and (columns := whitened + sums_up_actions)):
            return Part()

        def unit_inputs() -> Iterator[Floats]:
            rng, count = gate.randomness.generator("whitening_rows"), earlier.rows(_ROWS_PER_UNIT)
            for rows in drawn_rows(gate.records.steps(), count, rng, world.step_width):
                states = world.observations(on_device(data.observations[rows], world))[..., :size]
                actions = world.actions(on_device(data.actions[rows], world))
                actions = actions.square().mean(-1, keepdim=True).sqrt() if sums_up_actions else actions
                yield torch.cat([states, actions], -1)[..., :columns].double().cpu().numpy()

        matrix, noise = correlation(unit_inputs(), columns, gate, "whitening")
        floor = _SMALLEST_EIGENVALUE + noise

        def of_first(count: int) -> Tensor:
            # Where noise drowns the matrix, this tends to the identity.
            return math.sqrt(1 + floor) * whitening(matrix[:count, :count], floor)

        if not self.with_actions:
            return Part({"states": of_first(size)})
        power = np.diag(matrix)[size:].mean()
        return Part({"states": of_first(size), "inputs": of_first(whitened)}, {"action_power": power})
