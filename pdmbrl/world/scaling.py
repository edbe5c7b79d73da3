"""The private statistics behind a world model's scalers."""

import warnings
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from pdmbrl.models.scalers import whitening
from pdmbrl.models.whitening import whitened_count
from pdmbrl.models.world import WorldModel
from pdmbrl.privacy.gate import Gate
from pdmbrl.privacy.statistics import Floats, centres_and_scales, correlation
from pdmbrl.world.examples import changes, misses
from pdmbrl.world.records import Records, drawn_rows, on_device, rows_worth_drawing

Scales = list[tuple[float, float]]
"""A centre and a spread for each of some columns."""

_ROWS_PER_UNIT = 256
# Whitening lifts no direction by more than the root of one over this, however little noise there is.
_SMALLEST_EIGENVALUE = 0.02


def fit_scalers(
    world: WorldModel,
    records: Records,
    gate: Gate[Records],
    with_targets: bool,
    others: Sequence[Floats] = (),
) -> Scales:
    """Set the scaler of the observations and, if asked, that of the dynamics' targets.

    Returns the centre and the spread of each of `others`, which are [rows] with NaN where they do not apply.
    """
    units = records.steps(records.teaching_rows if with_targets else None)
    means, variances = [], []
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        for rows in drawn_rows(
            units, rows_worth_drawing(world, _ROWS_PER_UNIT), gate.randomness.generator("scale_rows"), world
        ):
            frames, targets = changes(world, records.data, rows)
            parts = [frames, targets][: 1 + with_targets] + [values[rows][..., None] for values in others]
            values = np.concatenate(parts, -1, dtype=np.float64)
            is_whole = not np.isnan(values.sum())
            means.append(values.mean(1) if is_whole else np.nanmean(values, 1))
            variances.append(values.var(1) if is_whole else np.nanvar(values, 1))
    wanted = _scaled_columns(world, with_targets, len(others))
    centres, scales = np.zeros(len(wanted)), np.ones(len(wanted))
    if wanted.any():
        by_unit = (np.concatenate(part)[:, wanted] for part in (means, variances))
        centres[wanted], scales[wanted] = centres_and_scales(*by_unit, gate, "scale")  # type: ignore[call-arg, arg-type]
    return set_scalers(world, centres, scales, len(others))


def _scaled_columns(world: WorldModel, with_targets: bool, others: int) -> np.ndarray:
    """A category has no scale, so none of the budget goes to one."""
    frames = [not column.is_category for column in world.schema.observations]
    return np.array(frames + world.learned_targets.tolist() * with_targets + [True] * others)


def set_scalers(world: WorldModel, centres: Floats, scales: Floats, others: int = 0) -> Scales:
    """From columns of observations, then perhaps of targets, and then `others`, which are handed back.

    A scale of 0 marks a constant column.
    """
    size, own = world.observation_dim, len(centres) - others
    rest = [(float(centres[index]), float(scales[index]) or 1.0) for index in range(own, len(centres))]
    centres, scales = centres[:own], scales[:own]
    varies = (scales[:size] > 0) & [not column.constant for column in world.schema.observations]
    observation_scales = np.where(varies, scales[:size], np.maximum(1.0, np.abs(centres[:size])))
    world.observations.set(centres[:size], observation_scales)
    if len(centres) > size:
        # Such a column may still vary in a few units, as a sparse reward does, so it stays learnable.
        fallback = np.append(0.02 * observation_scales, 1.0)[: len(centres) - size]
        world.targets.set(centres[size:], np.where(scales[size:] > 0, scales[size:], fallback))
    return rest


def chance_mixing(world: WorldModel, records: Records, gate: Gate[Records]) -> Tensor:
    """[columns, columns]: a root of the correlation of the dynamics' errors, for draws to share."""
    size, count = world.observation_dim, rows_worth_drawing(world, 32)
    is_number = world.learned_targets[:size]

    def unit_errors() -> Iterator[Floats]:
        for rows in drawn_rows(records.steps(), count, gate.randomness.generator("error_rows"), world):
            errors = (misses(world, records.data, rows.ravel())[:, :size].nan_to_num(0.0) * is_number).view(
                *rows.shape, size
            )
            # Only their direction counts, so that a well-predicted unit has as much say as any.
            errors /= errors.square().mean(1, keepdim=True).sqrt().clamp(min=1e-6)
            yield errors.double().cpu().numpy()

    matrix, noise = correlation(unit_errors(), size, gate, "error_correlation")
    values, vectors = np.linalg.eigh(matrix)
    root = (vectors * np.sqrt(np.maximum(values, 0) + noise + 1e-3)) @ vectors.T
    return torch.tensor(root / np.linalg.norm(root, axis=0), dtype=torch.float32, device=world.device)


def fit_whitening(world: WorldModel, records: Records, gate: Gate[Records]) -> None:
    """Decorrelate the networks' inputs. Clipped, noised updates learn faint directions slowly otherwise."""
    schema, count = world.schema, rows_worth_drawing(world, _ROWS_PER_UNIT)
    inputs = schema.state_width + (schema.action_width if world.dynamics is not None else 0)
    size, whitened = whitened_count(schema.state_width), whitened_count(inputs, schema.state_width)
    # Actions that are left out of the matrix still have their size measured.
    sums_up_actions = world.dynamics is not None and whitened < inputs
    if not (columns := whitened + sums_up_actions):
        return

    def unit_inputs() -> Iterator[Floats]:
        for rows in drawn_rows(records.steps(), count, gate.randomness.generator("whitening_rows"), world):
            states = world.observations(on_device(records.data.observations[rows], world))[..., :size]
            actions = world.actions(on_device(records.data.actions[rows], world))
            actions = actions.square().mean(-1, keepdim=True).sqrt() if sums_up_actions else actions
            yield torch.cat([states, actions], -1)[..., :columns].double().cpu().numpy()

    matrix, noise = correlation(unit_inputs(), columns, gate, "whitening")
    floor = _SMALLEST_EIGENVALUE + noise
    # Where noise drowns the matrix, this tends to the identity.
    gain = (1 + floor) ** 0.5
    for part, first in ((world.dynamics, whitened), (world.prior, size)):
        if part is not None:
            part.whitening = gain * whitening(matrix[:first, :first], floor).to(world.device)
    if world.dynamics is not None:
        world.action_power = float(np.float32(np.diag(matrix)[size:].mean()))
