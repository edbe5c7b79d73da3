"""Compiling the C kernels for this processor, once, into the user's cache."""

import ctypes
import hashlib
import os
import platform
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from pdmbrl.common import folders

SOURCE = Path(__file__).with_name("kernels.c")
# No -ffast-math: NaN and infinity must reach the clipping, which is what discards them.
_FLAGS = ("-O3", "-fno-trapping-math", "-ffp-contract=fast", "-fopenmp", "-shared", "-fPIC")
_AVX512 = ("-mavx512f", "-mavx2", "-mfma", "-mprefer-vector-width=512")
_TARGETS = {
    "avx512_bf16": (*_AVX512, "-mavx512bw", "-mavx512bf16"),
    "avx512f": _AVX512,
    "avx2": ("-mavx2", "-mfma"),
}


def instruction_sets() -> list[str]:
    """Those that the kernels can use on this machine, best first."""
    try:
        flags = Path("/proc/cpuinfo").read_text().split()
    except OSError:
        return []
    return [name for name in _TARGETS if platform.machine() == "x86_64" and name in flags and "fma" in flags]


@cache
def library(instruction_set: str | None = None) -> ctypes.CDLL | None:
    """The kernels, or None where they cannot be built or PDMBRL_KERNELS=off. PyTorch then does their work."""
    compiler = shutil.which(os.environ.get("CC", "cc"))
    instruction_set = instruction_set or next(iter(instruction_sets()), None)
    if os.environ.get("PDMBRL_KERNELS") == "off" or instruction_set is None:
        return None
    flags = (*_FLAGS, *_TARGETS[instruction_set])
    key = hashlib.sha256(SOURCE.read_bytes() + repr(flags).encode()).hexdigest()[:16]
    try:
        path = folders.cache() / f"kernels-{key}.so"
        if not path.exists():
            if compiler is None:
                return None
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                built = Path(scratch, path.name)
                subprocess.run([compiler, *flags, SOURCE, "-o", built], check=True, capture_output=True)
                built.replace(path)
        return ctypes.CDLL(str(path))
    except (OSError, RuntimeError, subprocess.CalledProcessError):
        return None
