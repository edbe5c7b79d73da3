"""The settings with which a training run continues."""

import typing
from collections.abc import Mapping
from dataclasses import asdict, is_dataclass, replace
from pathlib import Path
from typing import Any

from pdmbrl import methods
from pdmbrl.common.errors import UserError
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


def edition_of(start: Start | None) -> int:
    """Of the recipes: today's for a new run, and for a resumed one those that it began with."""
    edition: int = start.facts.get("edition", 1) if start else methods.EDITION
    if edition > methods.EDITION:
        raise UserError("This run was begun by a later version of pdmbrl. Finish it with that one.")
    return edition


def saved_config(out: str | Path, given: TrainConfig | None = None) -> TrainConfig:
    """The settings with which `train` continues the run in `out`.

    If the run is a stranger's, each file and module that it names must be `given` too.
    """
    if (start := saved_start(out)) is None:
        raise UserError(f"{out} holds no training run to resume.")
    refuse_unnamed(RunFolder.open(out), asdict(given) if given else {})
    return restored_config(start, out)


def restored_config(start: Start, out: str | Path) -> TrainConfig:
    config: TrainConfig = _restored(TrainConfig, start.settings)
    return replace(config, out=str(out), resume=True)


def _restored(annotation: Any, saved: Any) -> Any:
    """Undo what JSON does to groups, tuples and infinities. Keys that were not saved take their defaults."""
    if isinstance(annotation, type) and is_dataclass(annotation) and isinstance(saved, Mapping):
        annotations = typing.get_type_hints(annotation)
        return annotation(
            **{key: _restored(annotations[key], saved[key]) for key in annotations.keys() & saved}
        )
    if saved == "inf" and float in (annotation, *typing.get_args(annotation)):
        return float(saved)
    return tuple(saved) if isinstance(saved, list) else saved
