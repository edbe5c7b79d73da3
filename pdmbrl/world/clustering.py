"""Cells of similar states, by private k-means that splits each large cell in two, round after round."""

import math

import numpy as np
import torch
from torch import Tensor

from pdmbrl.data.trajectories.dataset import row_blocks
from pdmbrl.models.effects import Cells
from pdmbrl.privacy.gate import Gate
from pdmbrl.privacy.units import Indices
from pdmbrl.world.requests import CLUSTERING_ROUNDS

# The last rounds only move the centres.
_SETTLING_ROUNDS, _MOST_CELLS, _SPLIT_DISTANCE = 2, 1024, 0.05


def nearest(cells: Cells, features: Tensor) -> Indices:
    blocks = row_blocks(len(features), len(cells.centres))
    return np.concatenate([cells.nearest(features[rows]).cpu().numpy() for rows in blocks])


def private_cells(
    features: Tensor, units: Indices, rows: float, least: float, gate: Gate[object], seed: int
) -> Cells:
    """For `features` [steps, width] of `units` [steps], of which a typical one has `rows`.

    A cell is split while each half would keep about `least` steps.
    """
    rng, width = np.random.default_rng(seed), features.shape[1]
    centres, counts, distance = np.zeros((1, width)), np.array([math.inf]), math.sqrt(width)
    bound = 1.5 * math.sqrt(rows * 1.5)
    noise = gate.tally_noise("cells", bound)
    for done in range(CLUSTERING_ROUNDS):
        if done < CLUSTERING_ROUNDS - _SETTLING_ROUNDS:
            large = np.flatnonzero(counts > 2 * max(least, 4 * noise))[: _MOST_CELLS - len(centres)]
            apart = _SPLIT_DISTANCE * distance * _directions(centres, len(large), rng)
            centres[large] -= apart
            centres = np.vstack([centres, centres[large] + 2 * apart])
        cells = Cells(features.new_tensor(centres))
        places = nearest(cells, features)
        offsets = (features - cells.centres[places]) / distance
        lengths = offsets.norm(dim=1, keepdim=True).clamp_(max=3.0)
        values = torch.cat([torch.full_like(lengths, 0.5), 0.5 * lengths, offsets], 1).cpu().numpy()
        sums = gate.tally("cells", units, places, values, len(centres), bound)
        counts = np.maximum(2 * sums[:, 0], 1e-9)
        # A move is shrunk as far as noise would account for it.
        centres += distance * sums[:, 2:] * (counts / (counts**2 + 2 * width * noise**2))[:, None]
        distance *= float(np.clip(2 * sums[:, 1].sum() / counts.sum(), 0.3, 1.5))
        kept = (counts > 4 * noise) | (counts == counts.max())
        centres, counts = centres[kept], counts[kept]
    return Cells(features.new_tensor(centres))


def _directions(centres: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """[count, width] of length one. They lean to where the centres differ, since the data does too."""
    along = rng.normal(size=(count, len(centres))) @ (centres - centres.mean(0)) / math.sqrt(len(centres))
    directions: np.ndarray = along + 0.3 * rng.normal(size=(count, centres.shape[1]))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return directions
