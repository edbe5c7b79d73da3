"""Write v1/ and recorded/: what the first release, commit 5ea8177, stored and answered.

It was run from the repository's root, with pdmbrl/ as at that commit and the versions in constraints.txt, on
one thread of an x86-64 processor with AVX2 and the C kernels:

    OMP_NUM_THREADS=1 python -m tests.promises.make_v1

It refuses any other pdmbrl, since the files are the proof that what users stored still opens. They are as
that release wrote them, except that the working folder is renamed to /stored in ledgers and checkpoints, and
that locks, plots and the spare checkpoints of finished runs are left out.
"""

import csv
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet

import pdmbrl
from pdmbrl.runs.folder import RunFolder
from pdmbrl.runs.journal import Journal
from tests.promises import cases, observing
from tests.promises.cases import words
from tests.promises.observing import RECORDED, STORED, attempt, command
from tests.text.conftest import WORDS, save_model

RELEASE = "5ea8177"
NEUTRAL_FOLDER = "/stored"


@contextmanager
def working_in(folder: Path) -> Iterator[None]:
    with chdir(folder), mock.patch.dict(os.environ, PDMBRL_HOME=str(folder / "home")):
        yield


@contextmanager
def fresh_copy(stored: Path = STORED) -> Iterator[None]:
    with (
        tempfile.TemporaryDirectory() as scratch,
        working_in(observing.copy_stored(Path(scratch, "copy"), stored)),
    ):
        yield


def write_rows(path: str, rows: list[dict[str, Any]]) -> None:
    if path.endswith(".parquet"):
        pyarrow.parquet.write_table(pa.Table.from_pylist(rows), path)
    elif path.endswith(".jsonl"):
        Path(path).write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    else:
        with Path(path).open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)


def write_trajectories(rng: np.random.Generator) -> None:
    command(*words("collect env=Pendulum-v1 episodes=80 horizon=8 out=data/pendulum.npz"))
    command(*words("collect env=Hopper-v5 episodes=80 horizon=5 out=data/hopper.npz"))
    for path in cases.COLLECTED:
        command(*words("collect env=Pendulum-v1 episodes=4 horizon=10 seed=1"), f"out={path}")
    columns = ("speed", "gap", "pedal")
    trips = [
        {"trip": row // 5, "driver": f"driver{row // 10}", **dict(zip(columns, values, strict=True))}
        for row, values in enumerate(rng.uniform(-1, 1, (100, 3)).round(3).tolist())
    ]
    write_rows("data/trips.csv", trips)
    np.savez("data/unmarked.npz", obs=rng.normal(size=(100, 2)), acts=rng.uniform(-1, 1, (100, 1)))


def write_preferences(rng: np.random.Generator) -> None:
    Path("preferences").mkdir()
    a, b = rng.normal(size=(2, 120, 3)).round(2)
    labels, users = ((b - a) @ [1, -1, 0] > 0).astype(float), [f"user{row // 2}" for row in range(120)]
    labels[::20] = 0.5
    np.savez("preferences/features.npz", features_a=a, features_b=b, label=labels, user=users)
    rows = list(zip(a.tolist(), b.tolist(), labels.tolist(), users, strict=True))
    listed = [dict(zip(("features_a", "features_b", "label", "user"), row, strict=True)) for row in rows]
    write_rows("preferences/features.jsonl", listed)
    write_rows("preferences/features.parquet", listed)
    names = words("a_0 a_1 a_2 b_0 b_1 b_2 label user")
    spread = [dict(zip(names, [*left, *right, *rest], strict=True)) for left, right, *rest in rows]
    write_rows("preferences/features.csv", spread)

    votes, texts = [], []
    for user in users[:80]:
        first, second = rng.choice(["red", "green", "blue"], 2, replace=False).tolist()
        votes.append({"item_a": first, "item_b": second, "winner": min(first, second), "judge": user})
        chosen, rejected = (" ".join(rng.choice(WORDS[1:], 3)) for _ in range(2))
        texts.append({"prompt": "the film was", "chosen": f"good {chosen}", "rejected": rejected})
    for suffix in ("csv", "jsonl"):
        write_rows(f"preferences/items.{suffix}", votes)
        write_rows(f"preferences/texts.{suffix}", texts[:40])
    save_model(Path("language_model"), seed=0)
    Path("prompts.txt").write_text("the film was\nthe plot was\n")


def write_queries() -> None:
    command(*words("queries run=runs/demo pairs=30 segment_length=4 users=30 labels_per_user=4 out=queries"))
    name = json.loads(Path("queries/labels.jsonl").read_text().splitlines()[0])["queries"]
    # As `save` in label.html writes them.
    rows = [{"queries": name, "pair": n, "label": (0, 1, 0.5)[n % 3], "user": "Ann Lee"} for n in range(9)]
    lines = [json.dumps(row, separators=(",", ":")) + "\n" for row in rows]
    Path("queries/labels-Ann_Lee.jsonl").write_text("".join(lines))


def interrupt(arguments: tuple[str, ...], stage: str, out: str) -> None:
    """Press Ctrl-C when the stage first logs."""
    log, steps = Journal.log, []

    def log_and_interrupt(self: Journal, step: int, values: dict[str, float]) -> None:
        log(self, step, values)
        if stage == "reward" or any(tag.startswith(stage) for tag in values):
            steps.append(step)
            signal.raise_signal(signal.SIGINT)

    with mock.patch.object(Journal, "log", log_and_interrupt):
        status, _, err = attempt(*arguments, f"out={out}")
    assert status == 130, err
    length = {"dynamics": "model.rounds", "policy": "policy.updates", "reward": "rounds"}[stage]
    assert f"{length}={steps[0]}" not in arguments, f"{out} stopped only at the end of its stage"


def write_runs() -> None:
    for name, settings in (cases.PINNED_RUNS | {"demo": cases.PRIVATE_RUNS["demo"]}).items():
        command("train", *settings, f"out=runs/{name}")
    write_queries()
    for name, settings in cases.REWARDS.items():
        command("reward", *settings, f"out=rewards/{name}")
    command("train", *cases.PRIVATE_RUNS["learned_reward"], "out=runs/learned_reward")
    for name, (arguments, stage) in cases.UNFINISHED.items():
        interrupt(arguments, stage, f"unfinished/{name}")
    for name, (ways, spending) in cases.LEDGERS.items():
        if not command("ledger", *ways[0])["runs"]:
            command(*spending, f"out=deleted/{name}")
        if name in cases.CAPS:
            command("ledger", *ways[0], f"cap={cases.CAPS[name]}")
    shutil.rmtree("deleted")


def rename_working_folder(folder: Path) -> None:
    for path in filter(Path.is_file, [*folder.glob("home/**/*"), *folder.glob("**/sensitive/*.json")]):
        path.write_text(path.read_text().replace(str(folder), NEUTRAL_FOLDER))
    for path in folder.glob("**/sensitive/*.checkpoint"):
        if str(folder).encode() in path.read_bytes():
            run = RunFolder.open(path.parents[1])
            tensors, meta = run.load_checkpoint(path.stem)
            meta = json.loads(json.dumps(meta).replace(str(folder), NEUTRAL_FOLDER))
            run.save_checkpoint(path.stem, tensors, meta)


def store() -> None:
    with tempfile.TemporaryDirectory() as scratch, working_in(folder := Path(scratch).resolve()):
        rng = np.random.default_rng(0)
        write_trajectories(rng)
        write_preferences(rng)
        write_runs()
        rename_working_folder(folder)
        for spare in [*folder.glob("runs/**/*.spare"), *folder.glob("rewards/**/*.spare")]:
            spare.unlink()
        shutil.rmtree(STORED, ignore_errors=True)
        shutil.copytree(folder, STORED, ignore=shutil.ignore_patterns("*lock", "*.png"))
    for path in STORED.rglob("*"):
        for local in (folder, Path.cwd()):
            assert path.is_dir() or str(local).encode() not in path.read_bytes(), f"{path} names {local}"


def stored_meanings() -> dict[str, Any]:
    meanings: dict[str, Any] = {"runs": {}, "rewards": {}, "ledgers": {}}
    with fresh_copy():
        for name in cases.PINNED_RUNS | cases.PRIVATE_RUNS:
            run = f"runs/{name}"
            width = pdmbrl.load_policy(run).observation_dim
            meanings["runs"][name] = {
                "width": width,
                "actions": observing.actions(run, width),
                "model_steps": None if name == "bc" else observing.model_steps(run),
                "evaluation": command("evaluate", f"run={run}", "episodes=2", "horizon=5"),
            }
        for name in cases.REWARDS:
            width = observing.read_json(f"rewards/{name}/release/reward.json")["inputs"]
            meanings["rewards"][name] = {"width": width, "scores": observing.scores(f"rewards/{name}", width)}
        meanings["text_scores"] = observing.text_scores("rewards/texts")
        meanings["collected"] = {path: observing.dataset_content(path) for path in cases.COLLECTED}
        meanings["mixed_ledger"] = command("ledger", "dataset=data/pendulum.npz")
        meanings["comparison"] = [
            {key: row[key] for key in ("method", "epsilon", "seeds", "private", "source")}
            for row in command("compare", "runs=runs", "episodes=1")["rows"]
        ]
        for name, (ways, spending) in cases.LEDGERS.items():
            before = command("ledger", *ways[0])
            command(*spending, f"out=new/{name}")
            after = command("ledger", *ways[0])["epsilon"]
            meanings["ledgers"][name] = {"account": before, "total_after_another_run": after}
        relearned = command("reward", "preferences=queries", "method=mle", "l2=0.1", "out=new/reward")
        meanings["label_weights"] = relearned["weights"]
    return meanings


def command_line() -> dict[str, Any]:
    names = re.findall(r"^  (\w+) ", attempt("--help")[1], re.MULTILINE)
    outputs = {}
    for name, arguments in cases.CALLS.items():
        with fresh_copy():
            outputs[name] = observing.outputs(*arguments)
    return {"keys": {name: observing.listed_keys(name) for name in names}, "outputs": outputs}


def signatures() -> dict[str, Any]:
    paths = [f"pdmbrl.{name}" for name in pdmbrl.__all__ if name != "UserError"]
    return {path: observing.parameters(path) for path in (*paths, *cases.DOCUMENTED_PATHS)}


def laid_out(value: Any, depth: int, indent: str = "") -> str:
    """JSON with one line for each entry at `depth`."""
    if not depth or not isinstance(value, dict) or not value:
        return json.dumps(value)
    inner = f"{indent} "
    lines = [f"{inner}{json.dumps(key)}: {laid_out(item, depth - 1, inner)}" for key, item in value.items()]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def record(name: str, value: Any, depth: int) -> None:
    RECORDED.mkdir(exist_ok=True)
    (RECORDED / f"{name}.json").write_text(f"{laid_out(value, depth)}\n")


if __name__ == "__main__":
    package = Path(pdmbrl.__file__).parent
    if subprocess.run(["git", "-C", package, "diff", "--quiet", RELEASE, "--", "."], check=False).returncode:
        raise SystemExit(f"{package} is not pdmbrl as at {RELEASE}.")
    store()
    record("files", observing.file_digests(STORED), 1)
    record("stored", stored_meanings(), 3)
    record("command_line", command_line(), 3)
    record("signatures", signatures(), 2)
