"""Gradient canaries that take part in DP-FedAvg as any unit does: sampled, clipped, summed and noised."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import linalg, sparse
from torch import Tensor

from pdmbrl.privacy.clipping import Clipping, Layer
from pdmbrl.privacy.fedavg import FedAvg
from pdmbrl.privacy.units import Indices, Units
from pdmbrl.privacy.updates import Network, Objective

# A canary's norm before clipping, in clip norms.
_LOUDNESS = 1000.0
_CHUNK_FLOATS = 2_000_000


class Canaries:
    """Each canary pushes on one weight in every layer of every member, and is in the data by a fair coin."""

    def __init__(self, count: int, network: Network, clipping: Clipping, rng: np.random.Generator) -> None:
        places = network.layers(torch.arange(network.weights.numel()))
        blocks = [member.flatten().numpy() for weight, *_ in places for member in weight]
        # Canaries share a weight only once all are taken. Flat clipping lets them favour the roomy layers.
        coordinates = np.stack([np.resize(rng.permutation(block), count) for block in blocks], 1)
        sizes = np.array([1.0 if clipping.per_layer else len(block) for block in blocks])
        values = rng.choice([-1.0, 1.0], coordinates.shape) * np.sqrt(sizes / sizes.sum())
        starts = np.arange(count + 1) * len(blocks)
        self._directions = sparse.csr_array(
            (values.ravel(), coordinates.ravel(), starts), shape=(count, network.weights.numel())
        )
        self._coordinates = torch.from_numpy(coordinates)
        self._values = torch.from_numpy(values * _LOUDNESS * clipping.norm).float()
        self.included: NDArray[np.bool_] = rng.random(count) < 0.5
        self.evidence = np.zeros(network.weights.numel())
        """The sum over rounds of the noised sums, less the real units' part, which an attacker may know."""

    def updates(self, chosen: Indices, network: Network) -> list[Layer]:
        """The unclipped updates of the `chosen` canaries, laid out as `Clipping.add` takes them."""
        flat = torch.zeros(len(chosen), network.weights.numel())
        flat.scatter_(1, self._coordinates[chosen], self._values[chosen])
        layers = network.layers(network.weights)
        sizes = [part.numel() for layer in layers for part in layer]
        pieces = iter(flat.to(network.weights.device).split(sizes, 1))
        return [
            tuple(next(pieces).unflatten(1, part.shape).transpose(0, 1).contiguous() for part in layer)
            for layer in layers
        ]

    def scores(self) -> NDArray[np.float64]:
        """How much of each canary the evidence holds, by least squares, which parts those that overlap."""
        overlaps = (self._directions @ self._directions.T).toarray() + 0.01 * np.eye(len(self.included))
        scores: NDArray[np.float64] = linalg.solve(overlaps, self._directions @ self.evidence, assume_a="pos")
        return scores


@dataclass(frozen=True)
class CanaryFedAvg(FedAvg):
    """The real trainer, with the included canaries as further units."""

    canaries: Canaries = field(kw_only=True)

    def noised_sum(self, network: Network, objective: Objective, index: int) -> Tensor:
        # The canaries join as units with no rows, so that the plan's own sampler draws them.
        units = objective.units
        offsets = np.pad(units.offsets, (0, int(self.canaries.included.sum())), mode="edge")
        total = super().noised_sum(network, replace(objective, units=Units(offsets, units.rows)), index)
        self.canaries.evidence += total.cpu().numpy()
        return total

    @torch.no_grad()
    def clipped_sum(
        self, network: Network, objective: Objective, sampled: Indices, rng: np.random.Generator
    ) -> Tensor:
        members = np.flatnonzero(self.canaries.included)
        first = len(objective.units) - len(members)
        total = super().clipped_sum(network, objective, sampled[sampled < first], rng)
        self.canaries.evidence -= total.cpu().numpy()
        chosen = members[sampled[sampled >= first] - first]
        size = max(1, _CHUNK_FLOATS // total.numel())
        for start in range(0, len(chosen), size):
            chunk = chosen[start : start + size]
            real = torch.ones(len(chunk), dtype=torch.bool, device=total.device)
            self.clipping.add(network.layers(total), self.canaries.updates(chunk, network), real)
        return total
