"""Measuring the dynamics' error privately, on rows that they were not fitted to."""

import math

import numpy as np
import torch
from numpy.typing import NDArray

from pdmbrl.models.model_error import ModelError
from pdmbrl.models.world import WorldModel
from pdmbrl.privacy.gate import Gate
from pdmbrl.privacy.statistics import Floats
from pdmbrl.privacy.units import Indices
from pdmbrl.world.examples import misses
from pdmbrl.world.records import Records, drawn_rows, on_device, rows_worth_drawing

_HELD_OUT_EVERY, _ROWS_PER_UNIT, _CLEAR_OF_NOISE = (5, 20), 64, 5
# The middle and the half-width of a unit's vote on the error, the action gain and the length, in octaves.
_ERROR_OCTAVES, _GAIN_OCTAVES, _LENGTH_OCTAVES = (-4.0, 5.0), (1.0, 2.0), (5.0, 5.0)
# A unit counts with at most this many times the typical unit's error.
_LARGEST_RATIO = 2.5


def held_out_rows(records: Records) -> NDArray[np.bool_]:
    """[rows]: every twentieth of an episode, or more of a short one. Only its own steps decide which."""
    data = records.data
    firsts, columns = data.offsets[:-1], (data.observations, data.actions, data.next_observations)
    ends = np.hstack([column[rows] for column in columns for rows in (firsts, data.last_rows)])
    sums = (
        np.nan_to_num(ends, copy=False).astype(np.float32, order="C").view(np.uint32).sum(1, dtype=np.uint64)
    )
    # Multiplying by an odd number near 2^64 over the golden ratio spreads the low bits over the high ones.
    phases = ((sums * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(40)).astype(np.int64)
    places = np.arange(data.steps) + np.repeat(phases - firsts, data.lengths)
    periods = np.clip(data.lengths - ~data.has_next[data.last_rows], *_HELD_OUT_EVERY)
    held: NDArray[np.bool_] = (places % np.repeat(periods, data.lengths) == 0) & data.has_next
    return held


def measure_error(
    world: WorldModel, records: Records, held_out: NDArray[np.bool_], gate: Gate[Records]
) -> ModelError | None:
    """First a typical unit's error, by its logarithm. Then each column's mean, clipped near that.

    None where the units that have held-out rows do not stand out from the noise.
    """
    count = max(4, rows_worth_drawing(world, 4 * _ROWS_PER_UNIT) // 4)
    units = records.steps(held_out)
    blocks = drawn_rows(units, count, gate.randomness.generator("trust_rows"), world)
    errors, blind_errors = np.concatenate([_unit_errors(world, records, rows) for rows in blocks], 1)
    with np.errstate(all="ignore"):
        sizes = errors.mean(1)
        steered = ~world.external_targets.cpu().numpy()
        gains = blind_errors[:, steered].sum(1) / errors[:, steered].sum(1)
        votes = [vote(sizes, *_ERROR_OCTAVES), vote(np.nan_to_num(gains, nan=1.0), *_GAIN_OCTAVES)]
    if world.may_terminate:
        lengths = np.bincount(records.row_units) / np.bincount(records.episode_units)
        votes.append(vote(lengths[np.diff(units.offsets) > 0], *_LENGTH_OCTAVES))
    bound = math.sqrt(1 + len(votes))
    voters, size_vote, gain_vote, *length_vote = gate.mean(
        "model_error", [np.stack([np.ones(len(sizes)), *votes], 1)], bound
    )
    noise = gate.mean_noise("model_error", bound)
    if voters <= _CLEAR_OF_NOISE * noise:
        return None
    # A very short unit may have no row held out. Where noise cannot tell, all are taken to have one.
    voters = 1.0 if voters > 1 - 2 * noise else float(voters)
    # Clipping too low would hide error, where clipping too high only adds noise that is stated.
    typical = tally((size_vote + 2 * noise) / voters, *_ERROR_OCTAVES)
    column_bound = _LARGEST_RATIO * math.sqrt(errors.shape[1])
    ratios = np.clip(gate.mean("model_error", [errors / typical], column_bound) / voters, 0.0, column_bound)
    return ModelError(
        columns=[_published(typical * ratio) for ratio in ratios],
        column_noise=_published(typical * gate.mean_noise("model_error", column_bound) / voters),
        action_gain=_published(tally(gain_vote / voters, *_GAIN_OCTAVES)),
        action_gain_noise=_published(_GAIN_OCTAVES[1] * noise / voters),
        logged_length=_published(tally(length_vote[0] / voters, *_LENGTH_OCTAVES)) if length_vote else None,
    )


def _unit_errors(world: WorldModel, records: Records, rows: Indices) -> Floats:
    """rows [units, count] -> [2, units, targets]: with the logged actions, and the prior's. Sensitive."""
    if not len(rows):
        return np.zeros((2, 0, world.spaces.target_dim))
    usual = world.prior_actions(on_device(records.data.observations[rows.ravel()], world))
    errors = torch.stack(
        [misses(world, records.data, rows.ravel(), actions) for actions in (None, usual)]
    ).abs()
    by_unit: Floats = errors.unflatten(1, rows.shape).nanmean(2).nan_to_num(0.0).double().cpu().numpy()
    return by_unit


def vote(values: Floats, middle: float, half_width: float) -> Floats:
    return np.clip((np.log2(values) - middle) / half_width, -1.0, 1.0)


def tally(vote: float, middle: float, half_width: float) -> float:
    return float(2 ** (middle + half_width * np.clip(vote, -1.0, 1.0)))


def _published(value: float) -> float:
    """Three digits say all that there is to say, and hold none of the noise's low bits."""
    return float(f"{min(value, 1e6):.3g}")
