"""The part of an action's effect that is particular to one value of a large category."""

import math
from dataclasses import dataclass

import numpy as np

from pdmbrl.privacy.contributions import Entries
from pdmbrl.privacy.gate import Gate, clipping_scales
from pdmbrl.privacy.statistics import Floats
from pdmbrl.privacy.units import Indices
from pdmbrl.stages.shared.departures import Departures
from pdmbrl.stages.shared.effects import Effects
from pdmbrl.stages.shared.records import Records
from pdmbrl.stages.shared.shrinkage import likeliest_variance
from pdmbrl.stages.shared.steps import Table
from pdmbrl.stages.shared.values import Values

# A count's weight beside a gain, and a unit's bound in the norms of an average one.
_OF_THE_COUNT, _ROOM = 0.6, 0.7
# In spreads. Effects this small are hard to tell from none, and are still worth following.
_LEAST_EFFECT = 0.1
_CLEAR_OF_NOISE, _FURTHEST, _FILLS = 2.5, 5.0, 0.9


@dataclass(frozen=True)
class CellTable:
    """Noised. `effects` and `steps` are as `Improvement` takes them, and the rest as in a `Posterior`."""

    effects: Floats
    steps: Floats
    size: float
    error: float
    evidence: float


def measure_cells(
    departures: Departures, values: Values, trend: Effects, cells: int, weight: float, gate: Gate[Records]
) -> CellTable:
    """Of what the `trend` leaves of the advantages.

    Effects are taken to vary between the `cells` by at least the `weight` squared, times that trend.
    """
    spread = values.spread
    steps, (amounts, *groups) = departures.features.inputs.steps, departures.blocks
    choices, slots = departures.terms.shape[1], amounts.stop + len(groups)
    bound = _ROOM * math.sqrt(steps.rows * slots * (1 + _OF_THE_COUNT**2))
    items = _items(departures, (trend.left / spread).clip(-_FURTHEST, _FURTHEST))
    table = gate.tally("cell_effects", *items, cells * choices, bound)
    counts, sums = (table / (_OF_THE_COUNT, 1)).T.reshape(2, cells, choices)
    noise = gate.tally_noise("cell_effects", bound)
    counts = np.where(counts > _CLEAR_OF_NOISE * noise / _OF_THE_COUNT, counts, 0.0)
    counts[-1] = 0.0  # "Other" lumps states together, whose differences would pass for the actions'.
    shares = np.zeros_like(counts)
    for group in groups:
        shares[:, group] = counts[:, group] / counts[:, group].sum(1, keepdims=True).clip(min=1e-9)
    # An action that fills its cell cannot differ from the cell's mean.
    is_told = (counts > 0) & (shares < _FILLS)

    # Clipping changes how far chance moves a sum, so that is measured on the clipped sums.
    entries = Entries(*items, cells * choices)
    clipped = entries.sums[:, 1] * clipping_scales(entries, bound)[0, entries.owners]
    squares = np.bincount(entries.owners, is_told.ravel()[entries.places] * clipped**2)[:, None]
    chance = gate.count * gate.mean("cell_scatter", [squares.astype(np.float64)], bound**2).item()
    if not (is_told.any() and chance > 0):
        return CellTable(0 * counts, counts[:, amounts.stop :], 0.0, 0.0, 0.0)
    variances = (counts * chance / counts[is_told].sum() + noise**2) / counts.clip(min=1e-3) ** 2
    measured = (counts > 0) * sums / counts.clip(min=1e-3)
    for group in groups:
        own, weights = variances[:, group], shares[:, group]
        measured[:, group] -= (weights * measured[:, group]).sum(1, keepdims=True)
        variances[:, group] = own * (1 - 2 * weights) + (weights**2 * own).sum(1, keepdims=True)
    prior, evidence = likeliest_variance(measured[is_told], 1 / variances[is_told])
    prior = max(prior, weight**4 * max(_LEAST_EFFECT**2, np.square(trend.sizes / spread).sum()))
    kept, weights = (counts > 0) * prior / (prior + variances), counts * (1 - shares) / counts.sum()
    size, error = (math.sqrt((weights * part).sum()) for part in ((kept * measured) ** 2, prior * (1 - kept)))
    return CellTable(
        spread * kept * measured, counts[:, amounts.stop :], spread * size, spread * error, evidence
    )


def _items(departures: Departures, gains: Table) -> tuple[Indices, Indices, Table]:
    """Each item's unit, bin, and count and gain. A step has one for each amount and each discrete group."""
    assert departures.cells is not None
    (rows, choices), (amounts, *groups) = departures.terms.shape, departures.blocks
    taken = [group.start + departures.taken[:, group].argmax(1) for group in groups]
    places = np.column_stack([np.tile(np.arange(amounts.stop), (rows, 1)), *taken])
    terms = np.column_stack([departures.terms[:, amounts], np.ones((rows, len(groups)), np.float32)])
    values = (
        np.stack([_OF_THE_COUNT * terms**2, terms * gains[:, None]], 2) * departures.weights[:, None, None]
    )
    units = np.repeat(departures.features.inputs.steps.records.row_units, places.shape[1])
    return units, (departures.cells[:, None] * choices + places).ravel(), values.reshape(-1, 2)
