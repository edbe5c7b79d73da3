"""Bounding each unit's update to an ensemble."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pdmbrl.common.compute import exact_float32

# Covers float32 rounding in the norms and the sum, so that the bound holds and does not just nearly hold.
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

    @exact_float32()
    def add(self, total: Sequence[Layer], updates: Sequence[Layer], real: Tensor) -> None:
        """Add the clipped `updates` to `total`, in place. A unit with a non-finite update adds nothing.

        total: for each parameter of each layer, float32 [members, rows, columns].
        updates: likewise, [members, units, rows, columns]. They may be overwritten.
        real: bool [units], false where a unit only pads the chunk.
        """
        # These float32 values are both the ones measured and the ones summed.
        parts = [part.float() for layer in updates for part in layer]
        members = len(parts[0])
        # Each group of parameters is clipped as one.
        sizes = [len(layer) for layer in updates] if self.per_layer else [len(parts)]
        groups = torch.stack([_norms(part) for part in parts]).split(sizes)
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
            if part.is_cuda:
                # No matrix product, since an environment variable can force those into TF32.
                running.add_((part * scale[..., None, None]).sum(1))
            else:
                running.view(members, 1, -1).baddbmm_(scale.unsqueeze(1), part.flatten(2))


def _norms(part: Tensor) -> Tensor:
    """[members, units, in, out] -> [members, units]"""
    rows, columns = part.shape[2:]
    fewest = min(rows, math.ceil(rows * columns / _LONGEST_SUM))
    pieces = next(count for count in range(fewest, rows + 1) if rows % count == 0)
    norms: Tensor = torch.linalg.vector_norm(part.reshape(*part.shape[:2], pieces, -1), dim=3)
    return norms[..., 0] if pieces == 1 else torch.linalg.vector_norm(norms, dim=2)
