"""Time pdmbrl and its peers in turn, on the same work. Run it on an idle machine.

python experiments/speed/benchmark.py
"""

import argparse
import os
import platform
import statistics
import time
import warnings
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path

import ours
import peers
import psutil
import torch
from busy import against_other_work
from work import LARGE, LOCAL, SMALL

from pdmbrl.common.compute import has_bfloat16_unit
from pdmbrl.nets.dense import build

# Without a bfloat16 unit, one large emulated product takes half a minute.
PRECISIONS = ("float32", "bfloat16") if has_bfloat16_unit(torch.device("cpu")) else ("float32",)
Jobs = dict[str, Callable[[], object]]


def medians(jobs: Jobs, turns: int) -> dict[str, float]:
    """Milliseconds a call. The jobs take turns, so that a slow spell of the machine hits all alike."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(1 + turns):
        for name, job in jobs.items():
            began = time.perf_counter()
            job()
            times[name].append(1000 * (time.perf_counter() - began))
    return {name: statistics.median(values[1:]) for name, values in times.items()}


def compare(work: str, own: Jobs, rivals: dict[str, Jobs], turns: int, repeats: int = 1) -> None:
    """One row for each rival, in its fastest mode."""
    modes = {
        f"{rival} ({mode})" if mode else rival: job
        for rival, jobs in rivals.items()
        for mode, job in jobs.items()
    }
    times = {name: value / repeats for name, value in medians(own | modes, turns).items()}
    for rival in rivals:
        best = min((name for name in modes if name.startswith(rival)), key=times.__getitem__)
        cells = [f"{times[name]:.3g} ms, {times[best] / times[name]:.1f}×" for name in PRECISIONS]
        print(f"| {work} | {best} | {times[best]:.4g} ms | {' | '.join(cells)} |", flush=True)


def against_peers() -> None:
    print(f"\n| Work | Peer | Peer's time | {' | '.join(PRECISIONS)} |\n|{'---|' * (3 + len(PRECISIONS))}")
    for name, work, turns in (("round, 3 × 2×64", SMALL, 31), ("round, 7 × 4×200", LARGE, 5)):
        rivals = {
            "Opacus": {mode: peers.opacus_round(work, mode) for mode in peers.OPACUS_MODES},
            "PyTorch, no privacy": {mode: peers.plain_round(work, mode) for mode in ("looped", "batched")},
        }
        compare(
            name, {precision: ours.private_round(work, precision) for precision in PRECISIONS}, rivals, turns
        )
    own = {precision: ours.private_round(LOCAL, precision) for precision in PRECISIONS}
    compare("round with a local epoch", own, {"a loop": {"": peers.looped_local_round(LOCAL)}}, 15)
    own = {precision: ours.sac_updates(50, precision) for precision in PRECISIONS}
    compare("SAC update", own, {"Stable-Baselines3": {"": peers.sb3_updates(50)}}, 15, repeats=50)


def against_arithmetic() -> None:
    """No exact method can do a round's products faster than the machine does large ones."""
    products = [inputs * outputs for inputs, outputs in pairwise(LARGE.sizes)]
    # Forward, weight gradient and, but for the first layer, input gradient.
    work = 2 * LARGE.trajectories * LARGE.steps * LARGE.members * (3 * sum(products) - products[0])
    factors = {name: torch.randn(2048, 2048).to(getattr(torch, name)) for name in PRECISIONS}
    times = medians({name: partial(torch.mm, factor, factor) for name, factor in factors.items()}, 5)
    least = " and ".join(f"{work / (2 * 2048**3) * times[name]:.0f} ms in {name}" for name in PRECISIONS)
    print(
        f"\nThe large round is {work / 1e9:.0f} GFLOP. At the rate of a large `torch.mm`, that takes {least}."
    )


def against_size() -> None:
    jobs = {f"{size:,}": ours.private_round(SMALL, "auto", size) for size in (1_000, 10_000)}
    print("\n| Trajectories, of which about 200 are sampled | A round |\n|---|---|")
    for size, value in medians(jobs, 201).items():
        print(f"| {size} | {value:.3g} ms |")
    print("\n| Rounds, on 10,000 trajectories | Resident memory |\n|---|---|")
    for done in range(1, 5001):
        jobs["10,000"]()
        if done in (100, 1000, 5000):
            print(f"| {done:,} | {psutil.Process().memory_info().rss / 2**20:.0f} MiB |")


def against_compiler() -> None:
    compiled = peers.plain_round(SMALL, "compiled")
    began = time.perf_counter()
    compiled()
    waited = time.perf_counter() - began
    jobs = {"compiled": compiled, "eager": peers.plain_round(SMALL, "batched")}
    times = medians(jobs | {"own": ours.private_round(SMALL, "float32")}, 31)
    print(
        f"\nAfter {waited:.0f} s of compiling, torch.compile takes the small round without privacy from "
        f"{times['eager']:.3g} to {times['compiled']:.3g} ms. "
        f"The private float32 round takes {times['own']:.3g} ms."
    )


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next(
        (line.split(": ")[1] for line in lines if line.startswith("model name")), platform.processor()
    )
    kernels = build.instruction_sets()[0] if build.library() else "off"
    threads = f"{torch.get_num_threads()} threads on {os.cpu_count()} cores"
    return f"{name}, {threads}, torch {torch.__version__}, C kernels: {kernels}."


if __name__ == "__main__":
    # Size goes first, or its memory would count the heap that the peers leave behind.
    parts = {
        "size": against_size,
        "peers": against_peers,
        "arithmetic": against_arithmetic,
        "compiler": against_compiler,
        "busy": against_other_work,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    warnings.simplefilter("ignore")
    print(hardware())
    for name, part in parts.items():
        if only in (None, name):
            part()
