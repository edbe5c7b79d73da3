"""The finished training runs in a folder, and what tells them apart."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pdmbrl.common.console import warn
from pdmbrl.common.errors import UserError
from pdmbrl.models.policy import POLICY_FILE
from pdmbrl.runs.folder import RunFolder

# These make a row of their own in other ways, or say nothing about the result.
_NOT_SETTINGS = {
    *("dataset", "env", "method", "privacy.epsilon", "seed", "privacy.noise_seed"),
    *("out", "resume", "stage", "from_run", "device", "columns"),
}


@dataclass(frozen=True)
class FoundRun:
    folder: RunFolder
    dataset: str | None
    """As the run was given it. None for a bare release, which does not name its data."""
    columns: dict[str, str] | None
    env: str | None
    method: str
    epsilon: float
    private: bool
    settings: dict[str, str]
    """What was set by hand, by dotted key."""


def find_runs(root: Path) -> list[FoundRun]:
    if not root.is_dir():
        raise UserError(f"{root} is not a folder. Set `runs` to the folder that holds the runs.")
    found = []
    for path, subfolders, _ in os.walk(root):
        subfolders.sort()
        if not RunFolder.is_run(path):
            continue
        subfolders.clear()
        folder = RunFolder.open(path)
        if folder.has(POLICY_FILE):
            found.append(_describe(folder))
        elif _started_with(folder).get("stage") == "policy":
            warn(f"{path} is unfinished, and left out. Finish it with resume=true.")
    if not found:
        raise UserError(
            f"{root} holds no finished training run. Make some with `pdmbrl train out={root}/NAME`."
        )
    return found


def _describe(folder: RunFolder) -> FoundRun:
    published, privacy = folder.read_json("config.json"), folder.read_json("privacy.json")
    config, visited = _started_with(folder), set()
    # A run that was moved into its origin's place leads back to itself.
    while (source := config.pop("from_run", None)) and source not in visited and RunFolder.is_run(source):
        visited.add(source)
        origin = _started_with(RunFolder.open(source))
        config |= {
            key: origin[key] for key in ("dataset", "columns", "model", "prior", "from_run") if key in origin
        }
        if not origin:
            break
    names_its_data = bool(config) and not source
    spent, asked = float(privacy["epsilon"]), published["privacy"]
    follows_from_noise = spent == math.inf or asked.get("noise_multiplier") is not None
    settings = _flat(config)
    if "reward" in privacy:  # Its path differs with every seed; its method and epsilon are what matter.
        reward = privacy["reward"]
        settings["reward"] = f"{reward.get('details', {}).get('method')}@{float(reward['epsilon']):.2g}"
    return FoundRun(
        folder,
        (config["dataset"] or "demo") if names_its_data else None,
        config.get("columns"),
        published["env"],
        published["method"],
        float(f"{spent:.3g}") if follows_from_noise else float(asked["epsilon"]),
        privacy["private"],
        settings,
    )


def _started_with(folder: RunFolder) -> dict[str, Any]:
    saved = folder.load_checkpoint("run") if os.access(folder.sensitive, os.R_OK) else None
    return dict(saved[1].get("config", {})) if saved else {}


def _flat(config: dict[str, Any], prefix: str = "") -> dict[str, str]:
    settings: dict[str, str] = {}
    for name, value in config.items():
        if value is None or prefix + name in _NOT_SETTINGS:
            continue
        if isinstance(value, dict):
            settings |= _flat(value, f"{prefix}{name}.")
        else:
            settings[prefix + name] = str(value).replace(" ", "")
    return settings
