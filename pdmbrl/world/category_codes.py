"""The private statistics of categories: how common each value is, and a short code for each of many values.

A network cannot learn an input for each of thousands of values through the noise. So such a value's code
holds what usually happens where it is seen, which takes one noised mean.
"""

import math

import numpy as np
import torch

from pdmbrl.data.trajectories.dataset import row_blocks
from pdmbrl.models.world import WorldModel
from pdmbrl.privacy.gate import Gate
from pdmbrl.privacy.statistics import Floats
from pdmbrl.tasks.schema import CODE_WIDTH, MOST_ONE_HOT
from pdmbrl.world.examples import on_device
from pdmbrl.world.records import Records
from pdmbrl.world.returns import ReturnScale

# A code's columns: the value's log-frequency, the return, the chance of an end, and then mixtures of the
# action.
_MIXTURES = CODE_WIDTH - 3
_FACT_WEIGHT, _RETURN_WEIGHT = 0.5, 1.0
# A mean counts for half when it rests on this many steps, besides what its noise takes.
_FEW_STEPS = 10.0


def fit_categories(
    world: WorldModel, records: Records, returns: Floats, scale: ReturnScale, gate: Gate[Records]
) -> None:
    """`returns` [rows] are standardised."""
    assert world.categories is not None
    encoder, data, size = world.observations, records.data, world.schema.category_slots
    places = world.category_places(on_device(data.observations, world)).cpu().numpy()
    slots, columns = places + [part.start for part in encoder.slots.values()], places.shape[1]
    units = np.repeat(records.row_units, columns).reshape(slots.shape)

    firsts, bound = data.offsets[:-1], math.sqrt(columns)
    starts = gate.tally(
        "category_codes",
        units[firsts].ravel(),
        slots[firsts].ravel(),
        np.ones((firsts.size * columns, 1)),
        size,
        bound,
    )
    starts = _above_noise(starts[:, 0], gate.tally_noise("category_codes", bound))

    has_codes = any(len(column.codes) > MOST_ONE_HOT for column in world.schema.categories.values())
    facts = _facts(world, records, returns) if has_codes else np.ones((data.steps, 1), np.float32)
    bound = 1.5 * math.sqrt(scale.rows * columns * (4 if has_codes else 1))
    sums = gate.tally(
        "category_codes", units.ravel(), slots.ravel(), np.repeat(facts, columns, 0), size, bound
    )
    counts = _above_noise(sums[:, 0], noise := gate.tally_noise("category_codes", bound))
    for index, part in encoder.slots.items():
        for buffer, values in ((world.categories.starts, starts), (world.categories.frequencies, counts)):
            buffer[part] = torch.from_numpy(np.log(values[part] / values[part].sum()))
        if part.stop - part.start - 1 > MOST_ONE_HOT:
            encoder.table(index).copy_(torch.from_numpy(_codes(counts[part], sums[part, 1:], noise)))


def _facts(world: WorldModel, records: Records, returns: Floats) -> np.ndarray:
    """[rows, CODE_WIDTH], beginning with ones."""
    data, width = records.data, world.schema.action_width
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
