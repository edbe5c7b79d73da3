"""The private statistics of categories: how common each value is, and a short code for each of many values.

A network cannot learn an input for each of thousands of values through the noise. So such a value's code
holds what usually happens where it is seen, which takes one noised mean.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch

from pdmbrl.data.trajectories.dataset import row_blocks
from pdmbrl.models.parts import Part
from pdmbrl.models.world import Simulator
from pdmbrl.privacy.budget import Request
from pdmbrl.privacy.gate import Gate
from pdmbrl.privacy.statistics import Floats
from pdmbrl.stages.shared.examples import on_device
from pdmbrl.stages.shared.records import Records
from pdmbrl.stages.shared.returns import returns_to_go, step_rewards
from pdmbrl.stages.stage import Parts, Stage
from pdmbrl.tasks.schema import CODE_WIDTH, MOST_ONE_HOT

# A code's columns: the value's log-frequency, the return, the chance of an end, and then mixtures of the
# action.
_MIXTURES = CODE_WIDTH - 3
_FACT_WEIGHT, _RETURN_WEIGHT = 0.5, 1.0
# A mean counts for half when it rests on this many steps, besides what its noise takes.
_FEW_STEPS = 10.0
_MOST_OCTAVES = 14


@dataclass(frozen=True)
class CategoryCodes(Stage):
    share: float
    size_share: float = 0.003
    """For the number of rows in a typical unit."""

    def requests(self) -> list[Request]:
        return [Request("unit_size", self.size_share), Request("category_codes", self.share, rounds=2)]

    def fit(self, gate: Gate[Records], earlier: Parts) -> Part:
        world, records = earlier.release.simulator, gate.records
        if world.categories is None:
            return Part()
        encoder, data, size = world.observations, records.data, world.schema.category_slots
        places = world.category_places(on_device(data.observations, world)).cpu().numpy()
        slots, columns = places + [part.start for part in encoder.slots.values()], places.shape[1]
        units = np.repeat(records.row_units, columns).reshape(slots.shape)

        firsts, bound = data.offsets[:-1], math.sqrt(columns)
        votes = units[firsts].ravel(), slots[firsts].ravel(), np.ones((firsts.size * columns, 1))
        starts = gate.tally("category_codes", *votes, size, bound)[:, 0]
        starts = _above_noise(starts, gate.tally_noise("category_codes", bound))

        has_codes = any(len(column.codes) > MOST_ONE_HOT for column in world.schema.categories.values())
        facts = _facts(records, earlier) if has_codes else np.ones((data.steps, 1), np.float32)
        bound = 1.5 * math.sqrt(_typical_rows(gate) * columns * (4 if has_codes else 1))
        steps = units.ravel(), slots.ravel(), np.repeat(facts, columns, 0)
        sums = gate.tally("category_codes", *steps, size, bound)
        counts = _above_noise(sums[:, 0], noise := gate.tally_noise("category_codes", bound))
        found = self.untrained(earlier).tensors
        for part in encoder.slots.values():
            for name, values in (("starts", starts), ("frequencies", counts)):
                found[name][part] = torch.from_numpy(np.log(values[part] / values[part].sum()))
            if part.stop - part.start - 1 > MOST_ONE_HOT:
                found["codes"][part, :CODE_WIDTH] = torch.from_numpy(
                    _codes(counts[part], sums[part, 1:], noise)
                )
        return Part(found)

    def untrained(self, earlier: Parts) -> Part:
        world = Simulator.unfitted(earlier.spaces, 0)
        if world.categories is None:
            return Part()
        return Part({"codes": world.observations.codes, **world.categories.state_dict()})


def _typical_rows(gate: Gate[Records]) -> float:
    """A little above the geometric mean, since units with more rows carry more of the data."""
    octaves = np.log2(np.bincount(gate.records.row_units)) / _MOST_OCTAVES
    mean = float(np.clip(gate.mean("unit_size", [octaves[:, None]], 1.0)[0], 0, 1))
    return 1.3 * math.pow(2, _MOST_OCTAVES * mean)


def _facts(records: Records, earlier: Parts) -> np.ndarray:
    """[rows, CODE_WIDTH], beginning with ones."""
    world, scales = earlier.release.simulator, earlier["scales"].values
    data, width, (centre, spread) = records.data, world.schema.action_width, scales["returns"]
    returns = returns_to_go(data, step_rewards(data, earlier.formula), scales["discount"])
    returns = np.clip((returns - centre) / spread, -4, 4)
    mixing = np.random.default_rng(0).normal(size=(width, _MIXTURES)) * _FACT_WEIGHT / math.sqrt(width)
    blocks = (world.actions(on_device(data.actions[rows], world)) for rows in row_blocks(data.steps, width))
    mixtures = np.concatenate([actions.cpu().numpy() @ mixing for actions in blocks])
    return np.column_stack(
        [np.ones(data.steps), _RETURN_WEIGHT * returns, 2.0 * data.terminated, mixtures]
    ).astype(np.float32)


def _above_noise(counts: Floats, noise: float) -> Floats:
    """Noised counts made positive, with what noise alone would give made small."""
    cleaned: Floats = np.maximum(counts, 0) ** 3 / (counts**2 + noise**2 + 1e-9) + 0.02 * noise + 1e-3
    return cleaned


def _codes(counts: Floats, sums: Floats, noise: float) -> Floats:
    """[values, CODE_WIDTH], each column standardised over the logged steps."""
    usual = sums.sum(0) / counts.sum()
    # A mean varies by about a fifth from value to value, so its noise is weighed against that.
    trust = counts / (counts + _FEW_STEPS + (5 * noise) ** 2 / counts)
    codes = np.column_stack([np.log(counts), trust[:, None] * np.clip(sums / counts[:, None] - usual, -3, 3)])
    codes -= np.average(codes, 0, counts)
    spreads = np.sqrt(np.average(codes**2, 0, counts))
    standardised: Floats = np.clip(codes / np.maximum(spreads, 0.05), -4, 4)
    return standardised
