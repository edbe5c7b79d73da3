"""Bounding each unit's update to an ensemble."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pdmbrl.nets.dense.sums import add_scaled_rows

# Covers float32 rounding in the norms, so that the bound holds and does not just nearly hold.
_MARGIN = 1 - 1e-4
# Keeps the scale finite where an update is zero, or so small that its squares underflow.
_TINY = 1e-9
# A float32 sum of this many squares errs by far less than the margin.
_LONGEST_SUM = 8192

Layer = tuple[Tensor, ...]
"""A layer's parameters, each as a matrix. In a dense network they are its weights and its biases."""


@dataclass(frozen=True)
class Clipping:
    """Holds a unit's joint norm, over N members of L layers, to `norm`.

    Flat clipping bounds each member by norm/sqrt(N); `per_layer` bounds each of its layers by norm/sqrt(N L).
    With `normalise`, small updates are scaled up to that bound too, which leaves no norm to tune.
    """

    norm: float = 1.0
    per_layer: bool = False
    normalise: bool = False

    def bound(self, members: int, layers: int) -> float:
        return self.norm / math.sqrt(members * layers if self.per_layer else members)

    def add(self, total: Sequence[Layer], updates: Sequence[Layer], real: Tensor) -> None:
        """Add the clipped `updates` to `total`, in place. A unit with a non-finite update adds nothing.

        total: for each parameter of each layer, float64 [members, rows, columns]. In float32, the rounding
            of many units' sum would pass the bound on one.
        updates: likewise, float32 [members, units, rows, columns]. They may be overwritten.
        real: bool [units], false where a unit only pads the chunk.
        """
        # These float32 values are both the ones measured and the ones summed.
        parts = [part.float() for layer in updates for part in layer]
        members = len(parts[0])
        # Each group of parameters is clipped as one.
        sizes = [len(layer) for layer in updates] if self.per_layer else [len(parts)]
        groups = torch.stack([_norms(part.flatten(2)) for part in parts]).split(sizes)
        norms = torch.stack([torch.linalg.vector_norm(group, dim=0) for group in groups])
        finite = norms.isfinite().flatten(0, 1).all(0)
        if parts[0].is_cuda or not finite.all():
            for part in parts:
                part.masked_fill_(~finite.view(-1, 1, 1), 0.0)
        scales = _MARGIN * self.bound(members, len(updates)) / (norms + _TINY)
        scales = torch.where(finite & real, scales if self.normalise else scales.clamp(max=1.0), 0.0)
        sums = (part for layer in total for part in layer)
        by_part = (scale for scale, size in zip(scales, sizes, strict=True) for _ in range(size))
        for running, part, scale in zip(sums, parts, by_part, strict=True):
            add_scaled_rows(running.view(members, -1), part.flatten(2), scale)


def _norms(values: Tensor) -> Tensor:
    """[members, units, size] -> float64 [members, units]"""
    whole = values.shape[2] // _LONGEST_SUM * _LONGEST_SUM
    norms: Tensor = torch.linalg.vector_norm(values[..., whole:], dim=2).double()
    if not whole:
        return norms
    pieces = torch.linalg.vector_norm(values[..., :whole].unflatten(2, (-1, _LONGEST_SUM)), dim=3)
    return norms.hypot(torch.linalg.vector_norm(pieces.double(), dim=2))
