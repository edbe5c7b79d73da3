"""Settings of `pdmbrl export`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pdmbrl.config.checking import Checked


@dataclass(frozen=True)
class ExportConfig(Checked):
    """The settings of `export_policy`."""

    run: str | Path
    """A run's folder, or its release/ folder."""
    format: Literal["onnx", "torch"] = "onnx"
    """onnx, or torch: a .pt2 file for torch.export.load, or a .pt file for torch.jit.load."""
    out: str | Path | None = None
    """A file ending in .onnx, .pt2 or .pt, or else a folder. By default, export/ in the run's folder."""
