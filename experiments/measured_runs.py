"""A resumable training run in a process of its own, with what it cost."""

import os
import subprocess
import sys
from pathlib import Path


def train(run: Path, keys: list[str]) -> dict[str, float]:
    """What the run took, unless a part of it was done before."""
    is_new = not run.exists()
    process = subprocess.Popen([sys.executable, "-m", "pdmbrl", "train", *keys, f"out={run}", "resume=true"])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"The run in {run} failed.")
    minutes, gib = (usage.ru_utime + usage.ru_stime) / 60, usage.ru_maxrss / 2**20
    return {"cpu_minutes": round(minutes, 1), "gib": round(gib, 1)} if is_new else {}
