"""`-m`: one job for each combination of values, through one of Hydra's launchers."""

import dataclasses
import hashlib
import itertools
import json
import math
import os
import re
import traceback
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pdmbrl.cli.command import Command, Outcome
from pdmbrl.cli.keys import keys_of
from pdmbrl.cli.launching import RECORDS, first_line, launch
from pdmbrl.cli.registry import load_command, run_command
from pdmbrl.cli.settings import Settings, annotation_of, build_config
from pdmbrl.cli.values import Typed, check_job_count, sweep_values
from pdmbrl.common.console import note
from pdmbrl.common.errors import UserError
from pdmbrl.runs.files import read_json, to_json, write_atomically, write_json


@dataclass(frozen=True)
class Job:
    command: str
    name: str
    settings: Settings
    record: Path | None = None
    """Where the job's result is kept, so that a finished job is skipped."""


def run_sweep(
    name: str, base: Settings, grids: list[Settings], given: Settings, file: Path | None, launcher: list[str]
) -> Outcome:
    """Run each of `grids` crossed with the values `given` on the command line, over the `base` settings."""
    command = load_command(name)
    jobs = expand(name, base, grids, given)
    root = None
    # Showing plans writes nothing.
    only_plans = all(getattr(build_config(command, job.settings), "plan", False) for job in jobs[:1])
    if "out" in keys_of(command.config_class) and not only_plans:
        jobs, root = _with_own_folders(jobs, command, name)
    for job in jobs:  # A mistake in any job shows before the first one starts.
        build_config(command, job.settings)
    results = launch(lambda index: _run_job(jobs[index]), len(jobs), root, file, launcher)
    if failures := [f"  {result['job']}: {result['error']}" for result in results if "error" in result]:
        raise UserError(
            f"{len(failures)} of {len(jobs)} jobs failed. Once the cause is mended, repeat the command: "
            "finished jobs are skipped.\n" + "\n".join(failures)
        )
    text = "\n\n".join(f"[{result['job']}]\n{result.pop('text')}" for result in results)
    return Outcome({"jobs": results} | ({"out": root} if root else {}), text)


def expand(name: str, base: Settings, grids: list[Settings], given: Settings) -> list[Job]:
    """One job for each combination, named after the values that tell it from the others."""
    keys = keys_of(load_command(name).config_class)
    jobs: dict[str, Job] = {}
    combinations = 0
    for grid in grids:
        axes = {
            key: [text] if key == "out" or text is None else sweep_values(key, text, annotation_of(key, keys))
            for key, text in (grid | given).items()
        }
        combinations += math.prod(map(len, axes.values()))
        check_job_count(combinations)
        named = sorted(
            key for key, values in axes.items() if key != "out" and (key in grid or len(values) > 1)
        )
        for values in itertools.product(*axes.values()):
            chosen = {key: None if v is None else Typed(v) for key, v in zip(axes, values, strict=True)}
            label = "_".join(f"{key}-{_file_name(str(chosen[key]))}" for key in named) or "job"
            jobs[label] = Job(name, label, base | chosen)
    if not jobs:
        raise UserError(
            "The sweep has no jobs: one of its ranges is empty. Give each key at least one value."
        )
    return list(jobs.values())


def _file_name(value: str) -> str:
    """Short and safe, and different for different values."""
    safe = re.sub(r"[^\w.+-]", "", Path(value).name)[:40]
    return safe if safe == value else f"{safe}-{hashlib.sha256(os.fsencode(value)).hexdigest()[:6]}"


def _with_own_folders(jobs: list[Job], command: Command[Any], name: str) -> tuple[list[Job], Path]:
    """Each job writes into its own entry of `out`, unless `out=runs/${seed}` already tells them apart."""
    outs = [build_config(command, job.settings).out for job in jobs]
    paths = [Path(out or Path("runs", f"{name}-sweep")).expanduser() for out in outs]
    templated = "${" in str(jobs[0].settings.get("out")) and len(set(paths)) == len(jobs)
    if not templated:
        paths = [path / job.name for path, job in zip(paths, jobs, strict=True)]
    placed = [
        Job(
            job.command,
            job.name,
            job.settings | {"out": str(path)},
            path.parent / RECORDS / f"{path.name}.json",
        )
        for job, path in zip(jobs, paths, strict=True)
    ]
    return placed, Path(os.path.commonpath([path.parent.absolute() for path in paths]))


def _run_job(job: Job) -> dict[str, Any]:
    """Skip a finished job, resume an unfinished one, and keep an error from stopping the others."""
    command = load_command(job.command)
    try:
        config = build_config(command, job.settings)
        described = dataclasses.asdict(config)
        if job.record is not None and Path(config.out).exists():
            if job.record.exists() and (result := _recorded_result(job.record, config)):
                note(f"[{job.name}] is finished already.")
                return {**result, "skipped": True}
            if hasattr(config, "resume"):
                # Not laid over the saved settings, so that a key dropped from the sweep shows as a change.
                config = dataclasses.replace(config, resume=True)
        note(f"[{job.name}]")
        if job.record is not None and not Path(config.out).exists():
            job.record.unlink(missing_ok=True)  # It tells of a run that has been deleted.
        outcome = run_command(command, config)
        result = {"job": job.name, **json.loads(to_json(outcome.fields)), "text": outcome.text}
        if job.record is not None:
            write_json(job.record, {"config": described, "result": result})
    except UserError as error:
        return {"job": job.name, "error": str(error)}
    except Exception as error:  # A crash, or a launcher's time limit.
        remedy = " Raise hydra.launcher.timeout_min." if "timed-out" in str(error) else _keep_traceback(job)
        return {"job": job.name, "error": f"It stopped early: {first_line(error)}{remedy}"}
    return {**result, "skipped": False}


def _recorded_result(path: Path, config: Any) -> dict[str, Any] | None:
    """The result of a job that finished with these settings. A key that its record lacks had its default."""
    record = read_json(path)
    try:
        same = type(config)(**record["config"]) == config
        return record["result"] if same and {"job", "text"} <= record["result"].keys() else None
    except (UserError, TypeError, KeyError, AttributeError):
        return None


def _keep_traceback(job: Job) -> str:
    """Save the error that is being handled beside the job's record, and say where."""
    if job.record is not None:
        with suppress(UserError):
            log = job.record.with_suffix(".log")
            write_atomically(log, traceback.format_exc().encode(errors="replace"))
            return f" Details are in {log}."
    return ""
