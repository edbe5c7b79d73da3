"""What the commands that read records do, stage by stage."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pdmbrl.pipeline.training import TrainResult, train

__all__ = ["TrainResult", "train"]


def __getattr__(name: str) -> Any:
    """Training is imported on first use, so that the commands beside it do not wait for torch."""
    if name not in __all__:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(importlib.import_module(f"{__name__}.training"), name)
