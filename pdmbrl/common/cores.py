"""Sharing the processor with other programs.

A thread that spins while it waits holds the core that the awaited thread needs. Beside one busy process,
that makes a run many times slower. Fewer threads would cure it too, but results follow their number.
"""

import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch
from threadpoolctl import ThreadpoolController

# PyTorch runs an operation on fewer elements without its threads.
_PARALLEL_SIZE = 1 << 16


@contextmanager
def shared_cores() -> Iterator[None]:
    """Inside, PyTorch's and the C kernels' threads sleep while they wait, and NumPy's BLAS has one thread.

    GNU OpenMP reads its wait policy once, as torch is imported. But it also stops spinning while it has more
    threads than there are cores, so a team of that size is kept asleep.
    """
    if torch.get_num_threads() == 1:
        yield
        return
    pools = ThreadpoolController()
    with pools.select(threading_layer="pthreads").limit(limits=1), ThreadPoolExecutor(1) as owner:
        if sys.platform == "linux" and not {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} & os.environ.keys():
            owner.submit(_start_team, pools, len(os.sched_getaffinity(0)) + 1).result()
        yield


def _start_team(pools: ThreadpoolController, size: int) -> None:
    """The team lives as long as the calling thread."""
    torch.get_num_threads()  # A thread's first call sets its limit, and would undo the one below.
    with pools.select(user_api="openmp").limit(limits=size):
        torch.ones(_PARALLEL_SIZE, device="cpu")
