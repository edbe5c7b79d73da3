"""`-m`: one job for each combination of values, through one of Hydra's launchers."""

import dataclasses
import hashlib
import itertools
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig

from pdmbrl.cli.command import Command, Outcome
from pdmbrl.cli.config_files import composed
from pdmbrl.cli.registry import load_command, run_command
from pdmbrl.cli.schema import keys_of
from pdmbrl.cli.settings import Settings, annotation_of, build_config
from pdmbrl.cli.values import Typed, sweep_values
from pdmbrl.common.console import note
from pdmbrl.common.errors import UserError
from pdmbrl.runs.files import explained_write_errors, read_json, to_json, write_json

_RECORDS = ".sweep"
_NO_LITTER = ("hydra.output_subdir=null", "hydra/job_logging=none", "hydra/hydra_logging=none")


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
    jobs = expand(name, base, grids or [{}], given)
    root = None
    if "out" in keys_of(command.config_class):
        jobs, root = _with_own_folders(jobs, command, name)
    for job in jobs:  # A mistake in any job shows before the first one starts.
        build_config(command, job.settings)
    results = _launch(jobs, root, file, launcher)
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
    for grid in grids:
        axes = {
            key: [value] if key == "out" or value is None else sweep_values(value, annotation_of(key, keys))
            for key, value in (grid | given).items()
        }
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
            path.parent / _RECORDS / f"{path.name}.json",
        )
        for job, path in zip(jobs, paths, strict=True)
    ]
    return placed, Path(os.path.commonpath([path.parent.absolute() for path in paths]))


def _launch(
    jobs: list[Job], root: Path | None, file: Path | None, launcher: list[str]
) -> list[dict[str, Any]]:
    def task(config: DictConfig) -> dict[str, Any]:
        return _run_job(jobs[config.job])

    with TemporaryDirectory(prefix="pdmbrl-") as temporary:
        # Cluster nodes must see the launcher's folder, so it lies with the runs where there are any.
        on_cluster = any("slurm" in setting for setting in launcher)
        folder = root / _RECORDS if root else Path(_RECORDS if on_cluster else temporary).absolute()
        with explained_write_errors(folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        escaped = str(folder).replace("${", "\\${").replace("'", "\\'")
        places = [f"hydra.sweep.dir='{escaped}'", "hydra.sweep.subdir=.", "hydra.job.chdir=false"]
        with composed(file, [*_NO_LITTER, *places, *launcher]) as config:
            context = HydraContext(GlobalHydra.instance().config_loader(), Callbacks(config))
            plugin = Plugins.instance().instantiate_launcher(context, task, config)
            overrides = [[f"+job={index}"] for index in range(len(jobs))]
            return [result.return_value for result in plugin.launch(overrides, initial_job_idx=0)]


def _run_job(job: Job) -> dict[str, Any]:
    """Skip a finished job, resume an unfinished one, and keep a user's error from stopping the others."""
    command = load_command(job.command)
    try:
        config = build_config(command, job.settings)
        described = json.loads(to_json(dataclasses.asdict(config)))
        if job.record is not None and Path(config.out).exists():
            if job.record.exists() and (record := read_json(job.record))["config"] == described:
                note(f"[{job.name}] is finished already.")
                return {**record["result"], "skipped": True}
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
    return {**result, "skipped": False}
