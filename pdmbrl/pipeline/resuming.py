"""The settings with which a training run continues."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pdmbrl.common.errors import UserError
from pdmbrl.config.checking import annotations_of, is_group
from pdmbrl.config.train import TrainConfig
from pdmbrl.runs.folder import RunFolder
from pdmbrl.runs.lifecycle import RunKind, Start, read_start
from pdmbrl.runs.origins import refuse_unnamed

TRAINING = RunKind(
    "train",
    "run",
    paths=("dataset", "from_run", "reward", "public.dataset"),
    may_change=("stage", "columns", "public.columns", "return_range"),
)


def saved_start(out: str | Path | None) -> Start | None:
    """How the training run in `out` began, if there is one."""
    return read_start(TRAINING, out)


def saved_config(out: str | Path, given: TrainConfig | None = None) -> TrainConfig:
    """The settings with which `train` continues the run in `out`.

    If the run is a stranger's, each file and module that it names must be `given` too.
    """
    if (start := saved_start(out)) is None:
        raise UserError(f"{out} holds no training run to resume.")
    refuse_unnamed(RunFolder.open(out), asdict(given) if given else {})
    return restored_config(start, out)


def restored_config(start: Start, out: str | Path) -> TrainConfig:
    return TrainConfig(**_known(TrainConfig, {**start.settings, "out": str(out), "resume": True}))


def _known(group: type, saved: Mapping[str, Any]) -> dict[str, Any]:
    """The `saved` keys that `group` takes. Making it undoes what JSON does to tuples and infinities."""
    kinds = annotations_of(group)
    return {
        key: _known(kinds[key], value) if is_group(kinds[key]) and isinstance(value, Mapping) else value
        for key, value in saved.items()
        if key in kinds
    }
