"""Measuring the dynamics' error privately, on rows that they were not fitted to."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from pdmbrl.models.model_error import ModelError
from pdmbrl.models.parts import Part
from pdmbrl.models.release import Release
from pdmbrl.privacy.budget import Request
from pdmbrl.privacy.gate import Gate
from pdmbrl.privacy.statistics import Floats
from pdmbrl.privacy.units import Indices
from pdmbrl.stages.shared.examples import misses, on_device
from pdmbrl.stages.shared.records import Records, drawn_rows
from pdmbrl.stages.shared.rows import held_out_rows
from pdmbrl.stages.stage import Parts, Stage

_ROWS_PER_UNIT, _CLEAR_OF_NOISE = 64, 5
# The middle and the half-width of a unit's vote on the error, the action gain and the length, in octaves.
_ERROR_OCTAVES, _GAIN_OCTAVES, _LENGTH_OCTAVES = (-4.0, 5.0), (1.0, 2.0), (5.0, 5.0)
# A unit counts with at most this many times the typical unit's error.
_LARGEST_RATIO = 2.5


@dataclass(frozen=True)
class MeasuredError(Stage):
    """After dynamics that hold rows out. Its values are those of a `ModelError`, if one could be measured."""

    share: float = 0.02

    def requests(self) -> list[Request]:
        return [Request("model_error", self.share, rounds=2)]

    def fit(self, gate: Gate[Records], earlier: Parts) -> Part:
        error = _measured(gate, earlier)
        return Part(values=error.model_dump() if error else {})


def _measured(gate: Gate[Records], earlier: Parts) -> ModelError | None:
    """First a typical unit's error, by its logarithm. Then each column's mean, clipped near that.

    None where the units that have held-out rows do not stand out from the noise.
    """
    world, records = earlier.release.simulator, gate.records
    units, count = records.steps(held_out_rows(records)), max(4, earlier.rows(4 * _ROWS_PER_UNIT) // 4)
    blocks = drawn_rows(units, count, gate.randomness.generator("held_out_rows"), world.step_width)
    errors, blind_errors = np.concatenate(
        [_unit_errors(earlier.release, records, rows) for rows in blocks], 1
    )
    with np.errstate(all="ignore"):
        sizes = errors.mean(1)
        steered = ~world.external_targets.cpu().numpy()
        gains = blind_errors[:, steered].sum(1) / errors[:, steered].sum(1)
        votes = [_vote(sizes, *_ERROR_OCTAVES), _vote(np.nan_to_num(gains, nan=1.0), *_GAIN_OCTAVES)]
    if world.may_terminate:
        lengths = np.bincount(records.row_units) / np.bincount(records.episode_units)
        votes.append(_vote(lengths[np.diff(units.offsets) > 0], *_LENGTH_OCTAVES))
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
    typical = _tally((size_vote + 2 * noise) / voters, *_ERROR_OCTAVES)
    column_bound = _LARGEST_RATIO * math.sqrt(errors.shape[1])
    ratios = np.clip(gate.mean("model_error", [errors / typical], column_bound) / voters, 0.0, column_bound)
    return ModelError(
        columns=[_published(typical * ratio) for ratio in ratios],
        column_noise=_published(typical * gate.mean_noise("model_error", column_bound) / voters),
        action_gain=_published(_tally(gain_vote / voters, *_GAIN_OCTAVES)),
        action_gain_noise=_published(_GAIN_OCTAVES[1] * noise / voters),
        logged_length=_published(_tally(length_vote[0] / voters, *_LENGTH_OCTAVES)) if length_vote else None,
    )


def _unit_errors(release: Release, records: Records, rows: Indices) -> Floats:
    """rows [units, count] -> [2, units, targets]: with the logged actions, and the clone's. Sensitive."""
    world = release.simulator
    if not len(rows):
        return np.zeros((2, 0, world.spaces.target_dim))
    usual = release.behaviour.actions(on_device(records.data.observations[rows.ravel()], world))
    errors = torch.stack(
        [misses(world, records.data, rows.ravel(), actions) for actions in (None, usual)]
    ).abs()
    by_unit: Floats = errors.unflatten(1, rows.shape).nanmean(2).nan_to_num(0.0).double().cpu().numpy()
    return by_unit


def _vote(values: Floats, middle: float, half_width: float) -> Floats:
    return np.clip((np.log2(values) - middle) / half_width, -1.0, 1.0)


def _tally(vote: float, middle: float, half_width: float) -> float:
    return float(2 ** (middle + half_width * np.clip(vote, -1.0, 1.0)))


def _published(value: float) -> float:
    """Three digits say all that there is to say, and hold none of the noise's low bits."""
    return float(f"{min(value, 1e6):.3g}")
