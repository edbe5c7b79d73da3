"""One run of the benchmark: make the log, train on it, and score the policy."""

import json
import os
import shlex
import shutil
import time
from collections.abc import Callable
from contextlib import ExitStack, redirect_stderr
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self
from unittest.mock import patch

from filelock import FileLock

from experiments.benchmark.ablations import ABLATIONS
from experiments.benchmark.catalogue import task_named
from experiments.benchmark.task import Keys
from pdmbrl import TrainConfig, UserError, load_policy, train
from pdmbrl.cli.settings import build_config, flatten, parse_arguments
from pdmbrl.cli.train import COMMAND


@dataclass(frozen=True)
class Variant:
    name: str
    keys: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """From the name of a method or an ablation, or from `NAME: KEY=VALUE ...`."""
        if text in ABLATIONS:
            return cls(text, ABLATIONS[text].keys)
        name, colon, keys = (part.strip() for part in text.partition(":"))
        if not name.replace("-", "_").replace(".", "_").isidentifier():
            raise UserError(f"Cannot read the variant '{text}'. Write a method, or 'NAME: KEY=VALUE ...'.")
        variant = cls(name, keys if colon else f"method={name}")
        variant.config({})
        return variant

    @property
    def is_free(self) -> bool:
        """Whether it changes only what follows the release, and so can reuse that of `private`."""
        return bool(keys := shlex.split(self.keys)) and all(key.startswith("policy.") for key in keys)

    def config(self, keys: Keys) -> TrainConfig:
        return build_config(COMMAND, flatten(keys) | parse_arguments(shlex.split(self.keys)))


DEFAULT = Variant("private", "method=private")


@dataclass(frozen=True)
class Run:
    task: str
    epsilon: float
    variant: Variant
    seed: int
    """Of the log, and of the training."""

    @property
    def label(self) -> dict[str, str]:
        epsilon, seed = f"{self.epsilon:g}", str(self.seed)
        return {"task": self.task, "epsilon": epsilon, "variant": self.variant.name, "seed": seed}

    def __str__(self) -> str:
        return "{task}_epsilon{epsilon}_{variant}_seed{seed}".format(**self.label)


@dataclass(frozen=True)
class Workshop:
    folder: Path
    module: Path | None = None
    keeps_runs: bool = False

    def measure(self, run: Run) -> dict[str, Any]:
        """The run's row. It leaves its folder, and starts afresh the next time."""
        task, logs = task_named(run.task, self.module), self.folder / "logs" / run.task
        logged, reference = _cached(logs / "references.json", task.references)
        log = logs / f"seed{run.seed}"
        keys = _cached(log / "keys.yaml", lambda: task.write(log, run.seed))

        scratch, default = self._scratch(run), self._scratch(replace(run, variant=DEFAULT)) / "run"
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(parents=True)
        settings = {"privacy.epsilon": run.epsilon, "seed": run.seed, "out": str(scratch / "run")}
        if run.variant.is_free and (default / "release" / "config.json").exists():
            keys = {"from": str(default)}
            del settings["privacy.epsilon"]
        config, began = run.variant.config(keys | settings), time.process_time()
        ablation = ABLATIONS.get(run.variant.name)
        with (
            patch.dict(os.environ, PDMBRL_HOME=str(scratch / "home")),
            (scratch / "messages.txt").open("w", encoding="utf-8") as messages,
            redirect_stderr(messages),
            ExitStack() as stack,
        ):
            for name, stand_in in ablation.stand_ins.items() if ablation else ():
                stack.enter_context(patch(name, stand_in))
            out = train(config).out
        seconds, achieved = time.process_time() - began, task.true_return(load_policy(out))
        released = json.loads((out / "release" / "config.json").read_bytes())
        return run.label | {
            "score": f"{(achieved - logged) / (reference - logged):.3f}",
            "return": f"{achieved:.5g}",
            "logged": f"{logged:.5g}",
            "reference": f"{reference:.5g}",
            "cpu_seconds": f"{seconds:.1f}",
            "chosen": released.get("chosen") or "",
            "keys": run.variant.keys,
            "description": task.description,
        }

    def clear(self, run: Run) -> None:
        if not self.keeps_runs:
            shutil.rmtree(self._scratch(run))

    def _scratch(self, run: Run) -> Path:
        return self.folder / "runs" / str(run)


def _cached(path: Path, make: Callable[[], Any]) -> Any:
    """The JSON in `path`, which one process makes while the others wait."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            partial = path.with_suffix(".part")
            partial.write_text(json.dumps(make(), indent=1))
            partial.replace(path)
    return json.loads(path.read_text())
