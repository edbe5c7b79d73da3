"""A sweep's jobs handed to one of Hydra's launchers."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.types import HydraContext

from pdmbrl.cli.config_files import composed
from pdmbrl.common.errors import UserError
from pdmbrl.runs.files import explained_write_errors

RECORDS = ".sweep"
_NO_LITTER = ("hydra.output_subdir=null", "hydra/job_logging=none", "hydra/hydra_logging=none")
# Without these, Hydra imports and calls whatever a file names among these settings.
_NO_CODE = (
    "++hydra.job_logging.root=null",
    "++hydra.hydra_logging.root=null",
    "++hydra.launcher._recursive_=false",
)


class _NoCallbacks:
    """Hydra's callbacks would import and run whatever a file names."""

    def on_job_start(self, **_: object) -> None: ...

    def on_job_end(self, **_: object) -> None: ...


def launch(
    task: Callable[[int], dict[str, Any]],
    jobs: int,
    root: Path | None,
    file: Path | None,
    launcher: list[str],
) -> list[dict[str, Any]]:
    """The result of `task` for each job's number. `file` and `launcher` choose the launcher."""
    with TemporaryDirectory(prefix="pdmbrl-", ignore_cleanup_errors=True) as temporary:
        # Cluster nodes must see the launcher's folder, so it lies with the runs where there are any.
        scratch = Path(RECORDS if _is_cluster(file, launcher) else temporary).absolute()
        folder = root / RECORDS if root else scratch
        with explained_write_errors(folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        escaped = str(folder).replace("${", "\\${").replace("'", "\\'")
        places = [f"hydra.sweep.dir='{escaped}'", "hydra.sweep.subdir=.", "hydra.job.chdir=false"]
        with composed(file, [*_NO_LITTER, *_NO_CODE, *places, *launcher]) as config:
            try:
                context = HydraContext(GlobalHydra.instance().config_loader(), cast(Any, _NoCallbacks()))
                plugin = Plugins.instance().instantiate_launcher(context, lambda job: task(job.job), config)
                overrides = [[f"+job={index}"] for index in range(jobs)]
                return [result.return_value for result in plugin.launch(overrides, initial_job_idx=0)]
            except Exception as error:  # Each launcher has errors of its own for a job that it lost.
                logs = "" if folder == Path(temporary).absolute() else f" Any logs are in {folder}."
                raise UserError(
                    f"The launcher could not finish the sweep: {first_line(error)}\nA job may have been "
                    "killed, or have run out of time or memory. Check the hydra.launcher settings, such as "
                    "submitit's timeout_min or joblib's n_jobs. Once no job is running, repeat the command: "
                    f"finished jobs are skipped, and unfinished runs resumed.{logs}"
                ) from error


def first_line(error: Exception) -> str:
    """The rest of a launcher's message may be a job's whole log."""
    line = str(error).strip().partition("\n")[0]
    return f"{line} ({type(error).__name__}).".lstrip()


def _is_cluster(file: Path | None, launcher: list[str]) -> bool:
    with composed(file, launcher) as config:
        return "slurm" in str(config.hydra.runtime.choices.get("hydra/launcher"))
