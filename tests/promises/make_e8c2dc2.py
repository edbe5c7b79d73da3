"""Write e8c2dc2/ and recorded/e8c2dc2.json: what the release of that commit stored and answered.

It was run as `make_v1.py` was, with pdmbrl/ as at that commit, and it refuses any other:

    OMP_NUM_THREADS=1 python -m tests.promises.make_e8c2dc2
"""

import re
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import pdmbrl
from pdmbrl.runs.folder import RunFolder
from tests.made_tables import customer_rows, tank_rows, write_rows
from tests.promises import cases_e8c2dc2 as cases
from tests.promises import make_v1, observing
from tests.promises.cases import words
from tests.promises.observing import attempt, command

RELEASE = "e8c2dc2"


def write_data(rng: np.random.Generator) -> None:
    command(*words("collect env=Pendulum-v1 episodes=80 horizon=8 out=data/pendulum.npz"))
    command(*words("collect env=Hopper-v5 episodes=60 horizon=12 out=data/hopper.npz"))
    command(*words("collect env=CartPole-v1 behaviour=random episodes=60 out=data/cartpole.hdf5"))
    for name, seed in (("", 0), ("later_", 1)):
        for table, rows in (("customers", customer_rows(300, seed)), ("tanks", tank_rows(60, 8, seed))):
            named = [rows[0], *([f"{name}{row[0]}", *row[1:]] for row in rows[1:])]
            write_rows(Path(f"data/{name}{table}.csv"), named)
    doses: list[list[object]] = [[*words("patient stay ward code frail fever dose drip reward")]]
    for row in range(900):
        ward, code = rng.choice(["ICU", "General Ward"]), rng.choice(["250.1", "7", "38341"])
        fever, drip, reward = rng.uniform([37, 0, -1], [40, 10, 1]).round(1)
        frail, dose = rng.choice(["yes", "no"]), 2 if ward == "ICU" else rng.choice([0.25, 0.5])
        doses.append([f"P{row // 6}", row // 3, ward, code, frail, fever, dose, drip, reward])
    write_rows(Path("data/doses.csv"), doses)
    states, taken = rng.normal(size=(80, 5)).round(3), rng.uniform(-1, 1, (80, 4)).round(2)
    visits = [
        [episode, episode // 2, states[episode, step], taken[episode, step], step, states[episode, step + 1]]
        for episode in range(80)
        for step in range(4)
    ]
    write_rows(Path("data/visits.csv"), [[*words("episode patient_id obs action reward next_obs")], *visits])
    arrays = {"observations": states[:, :-1], "next_observations": states[:, 1:], "actions": taken}
    flat = {name: array.reshape(-1, 1) for name, array in arrays.items()}
    np.savez("data/breaks.npz", **flat, rewards=taken.ravel(), terminals=np.zeros(320, bool))


def crash(arguments: tuple[str, ...], checkpoint: str, out: str) -> None:
    """Stop once the ledger and the folder both hold that checkpoint."""
    target = {"plan": "pdmbrl.estimates.judging.judge", "judgements": "pdmbrl.pipeline.estimating.publish"}
    with mock.patch(target[checkpoint], side_effect=ZeroDivisionError), suppress(ZeroDivisionError):
        attempt(*arguments, f"out={out}")
    assert RunFolder.open(out).load_checkpoint(checkpoint)
    assert not Path(out, "release/estimate.json").exists()


def write_runs() -> None:
    for name, settings in cases.RUNS.items():
        command("train", *settings, f"out=runs/{name}")
    for name, settings in cases.ESTIMATES.items():
        command("estimate", *settings, f"out=estimates/{name}")
    command(*cases.QUERIES)
    command(*cases.REWARD, "out=rewards/segments")
    for name, (arguments, stage) in cases.UNFINISHED.items():
        make_v1.interrupt(arguments, stage, f"unfinished/{name}")
    for name, (arguments, checkpoint) in cases.UNFINISHED_ESTIMATES.items():
        crash(arguments, checkpoint, f"unfinished/{name}")
    for name, cap in cases.CAPS.items():
        command("ledger", *cases.LEDGERS[name], f"cap={cap}")


def store() -> None:
    with tempfile.TemporaryDirectory() as scratch, make_v1.working_in(folder := Path(scratch).resolve()):
        write_data(np.random.default_rng(0))
        write_runs()
        make_v1.rename_working_folder(folder)
        for spare in [path for path in folder.rglob("*.spare") if "unfinished" not in path.parts]:
            spare.unlink()
        shutil.rmtree(cases.STORED, ignore_errors=True)
        shutil.copytree(folder, cases.STORED, ignore=shutil.ignore_patterns("*lock", "*.png"))
    for path in cases.STORED.rglob("*"):
        for local in (folder, Path.cwd()):
            assert path.is_dir() or str(local).encode() not in path.read_bytes(), f"{path} names {local}"


def meanings() -> dict[str, Any]:
    names = re.findall(r"^  (\w+) ", attempt("--help")[1], re.MULTILINE)
    public = [f"pdmbrl.{name}" for name in pdmbrl.__all__ if name != "UserError"]
    with make_v1.fresh_copy(cases.STORED):
        clones = ("customers_clone", "visits")
        return {
            "files": observing.file_digests(cases.STORED),
            "actions": {name: cases.actions(name, f"runs/{name}") for name in cases.RUNS},
            "first_states": {n: cases.first_state(f"runs/{n}") for n in cases.RUNS if n not in clones},
            "ledgers": {name: command("ledger", *keys) for name, keys in cases.LEDGERS.items()},
            "keys": {name: observing.listed_keys(name) for name in names},
            "signatures": {path: observing.parameters(path) for path in public if is_callable(path)},
            "estimate": observing.outputs("estimate", *cases.ESTIMATES["tanks"], "out=new"),
        }


def is_callable(path: str) -> bool:
    found = getattr(pdmbrl, path.removeprefix("pdmbrl."))
    return callable(found) and getattr(found, "__module__", "").startswith("pdmbrl")


if __name__ == "__main__":
    package = Path(pdmbrl.__file__).parent
    if subprocess.run(["git", "-C", package, "diff", "--quiet", RELEASE, "--", "."], check=False).returncode:
        raise SystemExit(f"{package} is not pdmbrl as at {RELEASE}.")
    store()
    make_v1.record(RELEASE, meanings(), 2)
