"""What a run remembers of how it was started, so that it can only continue as the same run."""

import json
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import Any

from pdmbrl.common.errors import UserError
from pdmbrl.config.train import ModelConfig, PolicyConfig, PriorConfig, TrainConfig, TrainPrivacyConfig
from pdmbrl.config.train_checks import settings_of
from pdmbrl.runs.files import explained_write_errors, to_json
from pdmbrl.runs.folder import RunFolder

# Paths may move, since what they point to is compared by content.
_MAY_CHANGE = {"out", "resume", "device", "precision", "stage", "dataset", "from", "reward"}
_GROUPS = {"privacy": TrainPrivacyConfig, "model": ModelConfig, "prior": PriorConfig, "policy": PolicyConfig}


def saved_start(out: str | Path | None) -> dict[str, Any] | None:
    """What `remember_start` kept for the run in `out`, if there is one."""
    if out is None or not RunFolder.is_run(out):
        return None
    saved = RunFolder.open(out).load_checkpoint("run")
    if saved and "digests" not in saved[1]:
        raise UserError(f"{out} is not a training run. Choose another `out`.")
    return saved[1] if saved else None


def saved_config(out: str | Path) -> TrainConfig:
    """The settings with which `train` continues the run in `out`."""
    if (start := saved_start(out)) is None:
        raise UserError(f"{out} holds no training run to resume.")
    settings = _restored(start["config"])
    groups = {name: group(**_restored(settings[name])) for name, group in _GROUPS.items()}
    settings.update(groups, out=str(out), resume=True)
    return TrainConfig(**settings)


def _restored(settings: dict[str, Any]) -> dict[str, Any]:
    """Undo what JSON does to tuples and to an infinite epsilon."""
    return {
        key: tuple(value) if isinstance(value, list) else float(value) if key == "epsilon" else value
        for key, value in settings.items()
    }


def remember_start(
    folder: RunFolder, config: TrainConfig, digests: dict[str, str], facts: dict[str, Any]
) -> None:
    settings = asdict(config)
    for key in ("dataset", "from_run", "reward"):
        # So that the run can be resumed from any working folder.
        if settings[key] is not None and Path(settings[key]).expanduser().exists():
            settings[key] = str(Path(settings[key]).expanduser().resolve())
    folder.save_checkpoint("run", {}, {"config": json.loads(to_json(settings)), "digests": digests, **facts})


def check_same_settings(config: TrainConfig, saved: TrainConfig) -> None:
    for (key, value, _), (_, before, _) in zip(settings_of(config), settings_of(saved), strict=True):
        value = tuple(value) if isinstance(value, list) else value
        added_or_dropped = key in ("from", "reward") and (value is None) != (before is None)
        if added_or_dropped or (key not in _MAY_CHANGE and value != before):
            raise UserError(
                f"The run in {config.out} began with {key}={before}, and cannot resume with {key}={value}. "
                "Keep its settings, or start a new run with another `out`."
            )


def check_same_inputs(config: TrainConfig, digests: dict[str, str], saved: dict[str, str]) -> None:
    for key, digest in digests.items():
        if saved.get(key) != digest:
            raise UserError(
                f"The {key} has changed since the run in {config.out} began, so it cannot resume. "
                f"Give the original {key}, or start a new run with another `out`."
            )


def free_folder() -> Path:
    """Claim the first of runs/1, runs/2, ... that does not exist."""
    for number in count(1):
        path = Path("runs", str(number))
        with explained_write_errors(path):
            try:
                path.mkdir(parents=True)
            except FileExistsError:
                continue
        break
    return path
