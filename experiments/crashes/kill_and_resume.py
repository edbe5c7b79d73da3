"""Kill training with SIGKILL at random moments, resume it, and compare with an unbroken run.

    python experiments/crashes/kill_and_resume.py --kills 20 > experiments/crashes/results.csv

The run is small, has terminations and no environment (so that every stage exists), and checkpoints every
few milliseconds (so that many kills land inside a write). The kills take the stages in turn, each at a
random moment after its stage has begun. Exits non-zero if any check fails.
"""

import argparse
import contextlib
import csv
import json
import multiprocessing
import os
import random
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from pdmbrl.cli.main import main as pdmbrl
from pdmbrl.data.trajectories.load import load_trajectories
from pdmbrl.privacy.ledger import Ledger
from pdmbrl.runs import journal
from pdmbrl.runs.folder import RunFolder

SETTINGS = (
    *("action_low=-2", "action_high=2", "privacy.noise_seed=1", "policy.choice=learned"),
    *("privacy.epsilon=8", "model.rounds=60", "model.hidden=[16]", "prior.rounds=60", "prior.hidden=[16]"),
    *("policy.updates=750", "policy.hidden=[16]", "policy.batch_size=32", "policy.rollouts=16"),
)
CHECKPOINTS = ("run", "plan", "parts", "dynamics", "prior", "start", "termination", "policy")
# Files that appear as a run goes on.
MILESTONES = (
    "sensitive",
    *(f"sensitive/{name}.checkpoint" for name in CHECKPOINTS[:-1]),
    "release/world_model.safetensors",
    "sensitive/policy.checkpoint",
)
LONGEST_DELAY = 0.1


def write_dataset(path: Path) -> None:
    data = load_trajectories("demo-100")
    ends = np.isin(np.arange(data.steps), data.last_rows)
    columns = {
        name: getattr(data, name) for name in ("observations", "actions", "rewards", "next_observations")
    }
    np.savez(path, **columns, terminals=ends & (data.observations[:, 2] > 0), timeouts=ends)


def train(folder: Path, *arguments: str) -> int:
    os.environ["PDMBRL_HOME"] = str(folder / "home")
    with (
        Path(os.devnull).open("w") as quiet,
        contextlib.redirect_stdout(quiet),
        contextlib.redirect_stderr(quiet),
    ):
        return pdmbrl(
            ["train", *SETTINGS, f"dataset={folder.parent / 'data.npz'}", f"out={folder / 'run'}", *arguments]
        )


def ledger_covers_release(folder: Path) -> bool:
    """Whatever can be seen of the run, in release/ or in TensorBoard, is in the ledger."""
    os.environ["PDMBRL_HOME"] = str(folder / "home")
    run = folder / "run"
    if not any(path.is_file() for name in ("release", "tensorboard") for path in (run / name).rglob("*")):
        return True
    ledger = Ledger.of_run(RunFolder.open(run).run_id)
    stated = run / "release" / "privacy.json"
    released = json.loads(stated.read_text())["epsilon"] if stated.exists() else 7.9
    return ledger is not None and ledger.read().total().epsilon >= released


def weights(folder: Path) -> list[bytes]:
    return [path.read_bytes() for path in sorted((folder / "run" / "release").glob("*.safetensors"))]


def trial(folder: Path, milestone: str, delay: float, unbroken: list[bytes]) -> dict[str, object]:
    child = multiprocessing.get_context("fork").Process(target=train, args=(folder,))
    child.start()
    while child.is_alive() and not (folder / "run" / milestone).exists():
        child.join(0.002)
    child.join(delay)
    child.kill()
    child.join()
    saved = [name for name in CHECKPOINTS if (folder / "run" / "sensitive" / f"{name}.checkpoint").exists()]
    return {
        "killed": child.exitcode != 0,
        "last_checkpoint": saved[-1] if saved else "none",
        "ledger_covers_after_kill": ledger_covers_release(folder),
        "resumed": train(folder, "resume=true") == 0,
        "ledger_covers_at_end": ledger_covers_release(folder),
        "same_weights": weights(folder) == unbroken,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    kills, rng = parser.parse_args().kills, random.Random(0)
    torch.set_num_threads(1)
    journal.SECONDS_BETWEEN_SAVES = 0.02
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        write_dataset(root / "data.npz")
        assert train(root / "unbroken") == 0
        assert all((root / "unbroken" / "run" / milestone).exists() for milestone in MILESTONES)
        turns, rows = rng.sample(MILESTONES, len(MILESTONES)), []
        while len(rows) < kills:
            milestone, delay = turns[len(rows) % len(turns)], LONGEST_DELAY * rng.random() ** 2
            row = trial(Path(tempfile.mkdtemp(dir=root)), milestone, delay, weights(root / "unbroken"))
            if row.pop("killed"):  # Otherwise the run finished first, and the trial is repeated.
                rows.append({"after": milestone, "delay_seconds": round(delay, 3), **row})
    writer = csv.DictWriter(sys.stdout, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    sys.exit(any(value is False for row in rows for value in row.values()))


if __name__ == "__main__":
    main()
