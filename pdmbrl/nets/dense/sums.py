"""Weighted sums of float32 rows, taken in float64."""

from ctypes import c_int64, c_void_p

import torch
from torch import Tensor

from pdmbrl.nets.dense import build

# Values that are widened at once, chosen to stay in the processor's cache.
_BLOCK_VALUES = {"cpu": 1 << 18, "cuda": 1 << 26}


def add_scaled_rows(totals: Tensor, values: Tensor, scales: Tensor) -> None:
    """totals [members, width] += scales [members, rows] * values [members, rows, width], summed over rows."""
    (members, rows, width), values, scales = values.shape, values.float(), scales.double().contiguous()
    if totals.shape != (members, width) or scales.shape != (members, rows):
        raise ValueError(f"values of shape {tuple(values.shape)} do not fit their totals and scales")
    is_plain = totals.dtype == torch.float64 and totals.is_contiguous() and values.stride(2) == 1
    if is_plain and totals.is_cpu and (kernels := build.library()):
        kernels.add_scaled_rows(
            *map(c_int64, values.shape),
            c_void_p(values.data_ptr()),
            *map(c_int64, values.stride()[:2]),
            c_void_p(scales.data_ptr()),
            c_void_p(totals.data_ptr()),
            c_int64(torch.get_num_threads()),
        )
        return
    step = max(1, _BLOCK_VALUES[totals.device.type] // totals.numel())
    for some, block in zip(scales.split(step, 1), values.split(step, 1), strict=True):
        totals.add_(torch.bmm(some[:, None], block.double())[:, 0])
