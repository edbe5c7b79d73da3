"""Time the demo on an idle machine, and then beside busy processes on half of its cores.

    python experiments/speed/busy.py [KEY=VALUE ...]

Run it on an idle machine. Any keys go to `train`.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

STARTS = {
    "the command line": ("-m", "pdmbrl"),
    "Python, after `import torch`": ("-c", "import torch; from pdmbrl.cli.main import main; main()"),
}


@contextmanager
def busy_processes(count: int) -> Iterator[None]:
    processes = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def seconds_to_train(start: Sequence[str], keys: Sequence[str]) -> float:
    """Under the default settings for threads, whatever this shell has set."""
    settings = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    with tempfile.TemporaryDirectory() as home:
        command = [sys.executable, *start, "train", f"out={home}/run", *keys]
        began = time.perf_counter()
        subprocess.run(command, env=settings | {"PDMBRL_HOME": home}, check=True, capture_output=True)
        return time.perf_counter() - began


def against_other_work(keys: Sequence[str] = ()) -> None:
    others = max(1, len(os.sched_getaffinity(0)) // 2)
    # This compiles the kernels and fills the caches.
    seconds_to_train(STARTS["the command line"], ["model.rounds=2", "prior.rounds=2", "policy.updates=2"])
    print(f"\n| The demo, started from | Idle | Beside busy processes ({others}) |\n|---|---|---|")
    for name, start in STARTS.items():
        idle = seconds_to_train(start, keys)
        with busy_processes(others):
            busy = seconds_to_train(start, keys)
        print(f"| {name} | {idle:.1f} s | {busy:.1f} s, {busy / idle:.1f}× |", flush=True)


if __name__ == "__main__":
    against_other_work(sys.argv[1:])
