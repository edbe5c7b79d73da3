"""The private statistics behind a world model's scalers."""

from collections.abc import Iterator

import numpy as np
import torch

from pdmbrl.models.scalers import Scaler, whitening
from pdmbrl.models.world import WorldModel
from pdmbrl.privacy.statistics import Floats, NoisedMeans, centres_and_scales, correlation
from pdmbrl.world.records import Records, drawn_rows, on_device

_ROWS_PER_UNIT = 256
# Whitening lifts no direction by more than the root of one over this, however little noise there is.
_SMALLEST_EIGENVALUE = 0.02


def fit_scalers(
    world: WorldModel, records: Records, search: NoisedMeans, moments: NoisedMeans, with_targets: bool
) -> None:
    """Set the scaler of the observations and, if asked, that of the dynamics' targets."""
    units = records.steps(records.data.has_next if with_targets else None)
    means, variances = [], []
    with np.errstate(all="ignore"):
        for rows in drawn_rows(units, _ROWS_PER_UNIT, search.randomness.generator("scale_rows")):
            observations, targets = records.outcomes(rows)
            values = np.concatenate([observations, targets][: 1 + with_targets], -1, dtype=np.float64)
            means.append(values.mean(1))
            variances.append(values.var(1))
    set_scalers(world, *centres_and_scales(np.concatenate(means), np.concatenate(variances), search, moments))


def set_scalers(world: WorldModel, centres: Floats, scales: Floats) -> None:
    """From columns of observations and then, optionally, targets. A scale of 0 marks a constant column."""
    size = world.observation_dim
    observation_scales = np.where(scales[:size] > 0, scales[:size], np.maximum(1.0, np.abs(centres[:size])))
    world.observations = Scaler(centres[:size], observation_scales).to(world.device)
    if len(centres) > size:
        # Such a column may still vary in a few units, as a sparse reward does, so it stays learnable.
        fallback = np.append(0.02 * observation_scales, 1.0)[: len(centres) - size]
        world.targets = Scaler(centres[size:], np.where(scales[size:] > 0, scales[size:], fallback)).to(
            world.device
        )


def fit_whitening(world: WorldModel, records: Records, moments: NoisedMeans) -> None:
    """Decorrelate the networks' inputs. Clipped, noised updates learn faint directions slowly otherwise."""
    size = world.observation_dim
    columns = size + (world.spaces.action_dim if world.dynamics is not None else 0)

    def second_moments() -> Iterator[Floats]:
        for rows in drawn_rows(
            records.steps(), _ROWS_PER_UNIT, moments.randomness.generator("whitening_rows")
        ):
            states = world.observations(on_device(records.data.observations[rows], world))
            actions = world.actions(on_device(records.data.actions[rows], world))
            values = torch.cat([states, actions], -1)[..., :columns]
            yield (values.mT @ values / _ROWS_PER_UNIT).double().cpu().numpy()

    matrix, noise = correlation(second_moments(), columns, moments)
    floor = _SMALLEST_EIGENVALUE + noise
    # Where noise drowns the matrix, this tends to the identity.
    gain = (1 + floor) ** 0.5
    if world.dynamics is not None:
        world.action_power = float(np.float32(np.diag(matrix)[size:].mean()))
        world.dynamics.whitening.copy_(gain * whitening(matrix, floor))
    if world.prior is not None:
        world.prior.whitening.copy_(gain * whitening(matrix[:size, :size], floor))
