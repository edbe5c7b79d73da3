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

import torch

from pdmbrl.common import folders

SOURCE = Path(__file__).with_name("kernels.c")
# No -ffast-math: NaN and infinity must reach the clipping, which is what discards them.
_FLAGS = (
    "-O3",
    "-fno-trapping-math",
    "-fno-math-errno",
    "-ffp-contract=fast",
    "-fopenmp",
    "-shared",
    "-fPIC",
)
_AVX512 = ("-mavx512f", "-mavx2", "-mfma", "-mprefer-vector-width=512")
_BFLOAT16 = (*_AVX512, "-mavx512bw", "-mavx512bf16")
_TARGETS = {
    "amx_bf16": (*_BFLOAT16, "-mamx-tile", "-mamx-bf16"),
    "avx512_bf16": _BFLOAT16,
    "avx512f": _AVX512,
    "avx2": ("-mavx2", "-mfma"),
}


def instruction_sets() -> list[str]:
    """Those that the kernels can use on this machine, best first."""
    try:
        flags = Path("/proc/cpuinfo").read_text().split()
    except OSError:
        return []
    found = [name for name in _TARGETS if platform.machine() == "x86_64" and name in flags and "fma" in flags]
    # Linux lets a process use AMX only once it has asked.
    return [name for name in found if name != "amx_bf16" or torch.cpu._init_amx()]


@cache
def library(instruction_set: str | None = None) -> ctypes.CDLL | None:
    """The kernels, or None where they cannot be built or PDMBRL_KERNELS=off. PyTorch then does their work."""
    if os.environ.get("PDMBRL_KERNELS") == "off":
        return None
    # An old compiler may not know the best set.
    names = [instruction_set] if instruction_set else instruction_sets()
    return next(filter(None, (compiled(SOURCE, name) for name in names)), None)


def compiled(source: Path, instruction_set: str) -> ctypes.CDLL | None:
    """None where it cannot be built. A change to any C file beside `source` builds it anew."""
    compiler, flags = shutil.which(os.environ.get("CC", "cc")), (*_FLAGS, *_TARGETS[instruction_set])
    sources = b"".join(path.read_bytes() for path in sorted(source.parent.glob("*.[ch]")))
    key = hashlib.sha256(sources + repr(flags).encode()).hexdigest()[:16]
    try:
        path = folders.cache() / f"{source.stem}-{key}.so"
        if not path.exists():
            if compiler is None:
                return None
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                built = Path(scratch, path.name)
                command = [compiler, *flags, str(source), "-o", str(built), "-lm"]
                subprocess.run(command, check=True, capture_output=True)
                built.replace(path)
        return ctypes.CDLL(str(path))
    except (OSError, RuntimeError, subprocess.CalledProcessError):
        return None
