"""Checkpoints of natural steps that hold a whole matrix for a layer that is too wide to have one."""

from collections.abc import Mapping

from torch import Tensor


def with_diagonal_roots(saved: Mapping[str, Tensor], live: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """`saved`, with the diagonal of each root [members, n, n] for which `live` has n values a member."""
    tensors = dict(saved)
    for name, root in saved.items():
        is_whole = name.startswith("root.") and root.ndim == 3 and root.shape[1] == root.shape[2]
        if is_whole and name in live and live[name].numel() == len(root) * root.shape[1]:
            tensors[name] = root.diagonal(0, 1, 2).reshape(live[name].shape)
    return tensors
