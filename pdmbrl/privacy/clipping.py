"""Bounding each unit's update to an ensemble."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

# Covers float32 rounding in the norms and the sum, so that the bound holds and does not just nearly hold.
_MARGIN = 1 - 1e-4
# Keeps the scale finite where an update is zero, or so small that its squares underflow.
_TINY = 1e-9
# A float32 sum of this many squares errs by far less than the margin.
_LONGEST_SUM = 8192

Layer = tuple[Tensor, Tensor]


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

        total: per layer, float32 weights [members, in, out] and biases [members, 1, out].
        updates: per layer, [members, units, in, out] and [members, units, 1, out]. They may be overwritten.
        real: bool [units], false where a unit only pads the chunk.
        """
        # These float32 values are both the ones measured and the ones summed.
        parts = [part.float() for layer in updates for part in layer]
        members, units = parts[0].shape[:2]
        norms = torch.stack([_norms(part) for part in parts])
        norms = norms.view(len(updates) if self.per_layer else 1, -1, members, units)
        norms = torch.linalg.vector_norm(norms, dim=1)
        finite = norms.isfinite().flatten(0, 1).all(0)
        if parts[0].is_cuda or not finite.all():
            for part in parts:
                part.masked_fill_(~finite.view(-1, 1, 1), 0.0)
        scales = _MARGIN * self.bound(members, len(updates)) / (norms + _TINY)
        scales = torch.where(finite & real, scales if self.normalise else scales.clamp(max=1.0), 0.0)
        sums = (part for layer in total for part in layer)
        for index, (running, part) in enumerate(zip(sums, parts, strict=True)):
            scale = scales[index // 2 if self.per_layer else 0]
            running.view(members, 1, -1).baddbmm_(scale.unsqueeze(1), part.flatten(2))


def _norms(part: Tensor) -> Tensor:
    """[members, units, in, out] -> [members, units]"""
    rows, columns = part.shape[2:]
    fewest = min(rows, math.ceil(rows * columns / _LONGEST_SUM))
    pieces = next(count for count in range(fewest, rows + 1) if rows % count == 0)
    norms: Tensor = torch.linalg.vector_norm(part.reshape(*part.shape[:2], pieces, -1), dim=3)
    return norms[..., 0] if pieces == 1 else torch.linalg.vector_norm(norms, dim=2)
