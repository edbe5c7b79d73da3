"""Measuring privately what each discrete action gains over the logged behaviour, cell by cell.

Where a step is mostly chance, a network cannot resolve an action's small effect through the noise. A table of
temporal-difference errors can, and its noise is known exactly.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pdmbrl.config.limits import MOST_CORRELATED
from pdmbrl.data.trajectories.dataset import row_blocks
from pdmbrl.models.effects import Cells, Effects
from pdmbrl.models.world import WorldModel
from pdmbrl.privacy.contributions import Entries
from pdmbrl.privacy.gate import Gate, clipping_scales
from pdmbrl.privacy.statistics import Floats
from pdmbrl.privacy.units import Indices
from pdmbrl.tasks.schema import Schema
from pdmbrl.world.clustering import nearest, private_cells
from pdmbrl.world.examples import on_device
from pdmbrl.world.records import Records
from pdmbrl.world.returns import ReturnScale, returns_to_go

# A count takes this much of a unit's norm beside a gain, and a unit's norm is clipped at this many usual
# ones.
_COUNT_WEIGHT, _ROOM = 0.7, 0.9
_STEPS_PER_ACTION = 4
_FEW_STEPS = 5.0
_MOST_DIRECTIONS = 128


def _basis(schema: Schema, seed: int) -> Tensor:
    """[state_width, directions], orthonormal: what stands for a very wide state. It sees the latest frame."""
    frame = sum(column.width for column in schema.observations)
    directions = torch.randn(
        frame, min(frame, _MOST_DIRECTIONS), generator=torch.Generator().manual_seed(seed)
    )
    return torch.nn.functional.pad(torch.linalg.qr(directions).Q, (0, 0, 0, schema.state_width - frame))


@dataclass(frozen=True)
class Evidence:
    """The steps of `records`, with their `rewards` [rows], and the mechanisms that may look at them."""

    world: WorldModel
    records: Records
    rewards: Floats
    scale: ReturnScale
    gate: Gate[Records]

    def measure(self, by_clusters: bool, by_category: bool, seed: int) -> list[Effects]:
        world, data, schema = self.world, self.records.data, self.world.schema
        states = on_device(data.observations, world)
        basis = _basis(schema, seed).to(world.device) if schema.state_width > MOST_CORRELATED else None
        blocks = (world.observations(states[rows]) for rows in row_blocks(data.steps, schema.state_width))
        features = torch.cat([block if basis is None else block @ basis for block in blocks])
        found = []
        if by_category:
            column = max(schema.categories, key=lambda index: len(schema.categories[index].codes))
            cells = Cells(world.observations.table(column).clone(), column)
            found.append((cells, cells(world.observations, states).cpu().numpy()))
        if by_clusters:
            least = _STEPS_PER_ACTION * max(schema.group_sizes) + 12 * self.gate.tally_noise(
                "action_effects", self._bound(1)
            )
            cells = private_cells(features, self.records.row_units, self.scale.rows, least, self.gate, seed)
            found.append(
                (cells if basis is None else Cells(cells.centres @ basis.T), nearest(cells, features))
            )
        returns = (
            returns_to_go(data, self.rewards, self.scale.discount) - self.scale.centre
        ) / self.scale.spread
        assert world.prior is not None
        values = self._linear_values(world.prior.whitened(features) if basis is None else features, returns)
        return [self._effects(cells, places, values, returns) for cells, places in found]

    def _bound(self, squared_norm: float) -> float:
        """For steps that each add about `squared_norm`, beside their count."""
        return _ROOM * math.sqrt(self.scale.rows * (squared_norm + _COUNT_WEIGHT**2))

    def _linear_values(self, features: Tensor, returns: Floats) -> Floats:
        """[rows]. Within a cell, sicker states may get other actions, and only a finer value sees that."""
        white = features.cpu().numpy()
        width, units = white.shape[1], self.records.row_units
        terms = white * (returns[:, None] / math.sqrt(width)).astype(np.float32)
        counted = np.column_stack([np.full(len(terms), _COUNT_WEIGHT, np.float32), terms])
        sums = self.gate.tally("state_values", units, np.zeros_like(units), counted, 1, self._bound(1))[0]
        count, noise = (
            max(sums[0] / _COUNT_WEIGHT, 1.0),
            self.gate.tally_noise("state_values", self._bound(1)),
        )
        weights = math.sqrt(width) * sums[1:] * count / (count**2 + (5 * width * noise) ** 2)
        values: Floats = np.clip(white @ weights, -3, 3)
        return values

    def _effects(self, cells: Cells, places: Indices, values: Floats, returns: Floats) -> Effects:
        data, size, schema = self.records.data, len(cells.centres), self.world.schema
        everywhere = np.ones(data.steps, bool)
        corrections, spread = self._cell_means(places, returns - values, everywhere, size, 1.0)
        # One step's error is far smaller than a whole return's, so each round refines the last with less
        # noise.
        for guess in (0.5, 1.0):
            values = values + corrections[places]
            corrections, spread = self._cell_means(places, *self._errors(values), size, guess * spread)
        errors, usable = self._errors(values + corrections[places])

        blocks = (
            on_device(data.actions[rows], self.world) for rows in row_blocks(data.steps, schema.action_width)
        )
        taken = torch.cat([self.world.actions.indices(block) for block in blocks]).cpu().numpy()[usable]  # type: ignore[operator]
        choices, groups = sum(schema.group_sizes), taken.shape[1]
        bins = places[usable, None] * choices + taken + np.cumsum([0, *schema.group_sizes[:-1]])
        steps = np.column_stack([np.full(len(taken), _COUNT_WEIGHT), errors[usable] / spread])
        units, bound = np.repeat(self.records.row_units[usable], groups), self._bound(1) * math.sqrt(groups)
        query = units, bins.ravel(), np.repeat(steps, groups, 0), size * choices, bound
        sums, noise = (
            self.gate.tally("action_effects", *query),
            self.gate.tally_noise("action_effects", bound),
        )
        table = Effects(cells, choices).to(self.world.device)
        table.counts.copy_(torch.from_numpy(sums[:, 0] / _COUNT_WEIGHT).view(size, choices))
        table.gains.copy_(torch.from_numpy(sums[:, 1]).view(size, choices))
        table.noise[:2] = torch.tensor([noise / _COUNT_WEIGHT, noise])

        # Clipping changes how far chance moves a gain, so that is measured on the clipped values.
        seen = table.seen().double().cpu().numpy()
        weights = (
            ((seen > 0) * (1 - groups * seen / np.maximum(seen.sum(1, keepdims=True), 1e-9)) ** 2)
            .ravel()
            .clip(0, 1)
        )
        own = Entries(*query[:-1])
        owners, entries = own.owners, own.places
        clipped = np.nan_to_num(own.sums) * clipping_scales(own, bound)[0, owners, None]
        squares = (weights[entries] * clipped[:, 1] ** 2)[:, None]
        total = self.gate.tally("state_values", owners, np.zeros_like(owners), squares, 1, bound**2)[0, 0]
        table.noise[2] = math.sqrt(np.clip(total / max(weights @ seen.ravel(), 1e-9), 0.01, 100.0))
        return table

    def _errors(self, values: Floats) -> tuple[Floats, np.ndarray]:
        """The standardised temporal-difference errors [rows], and where they are known."""
        data, scale = self.records.data, self.scale
        goes_on = data.has_next.copy()
        goes_on[data.last_rows] = False
        following = np.where(goes_on, scale.centre + scale.spread * np.roll(values, -1), 0.0)
        with np.errstate(all="ignore"):
            errors = (self.rewards + scale.discount * following - scale.centre) / scale.spread - values
        return errors, goes_on | data.terminated

    def _cell_means(
        self, places: Indices, errors: Floats, usable: np.ndarray, size: int, spread: float
    ) -> tuple[Floats, float]:
        """Each cell's mean error, shrunk where it rests on little, and a better guess of their `spread`."""
        kept, bound = np.clip(errors[usable] / spread, -8, 8), 2 * self._bound(1)
        steps = np.column_stack([np.full(len(kept), _COUNT_WEIGHT), kept, kept**2 / 16])
        sums = self.gate.tally(
            "state_values", self.records.row_units[usable], places[usable], steps, size, bound
        )
        counts, noise = (
            np.maximum(sums[:, 0] / _COUNT_WEIGHT, 1e-9),
            self.gate.tally_noise("state_values", bound),
        )
        means = sums[:, 1] / (counts + _FEW_STEPS + (3 * noise) ** 2 / counts)
        squares = 16 * (sums[:, 2].sum() + noise * math.sqrt(size)) / max(counts.sum(), 1.0)
        return spread * np.clip(means, -3, 3), spread * math.sqrt(np.clip(squares, 0.1, 4.0))
