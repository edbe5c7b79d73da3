"""What robomimic's HDF5 files add to one group an episode."""

import math
import re
from collections.abc import Mapping, Sequence

import h5py
import numpy as np

from pdmbrl.data.limits import MAX_FEATURES
from pdmbrl.data.roles import listed
from pdmbrl.data.trajectories.layout import Layout
from pdmbrl.data.trajectories.steps import Steps, on_previous_row

_DEMO = re.compile(r"data/demo_\d+")
_SIMULATOR_STATES = "states"
_PICTURE_AXES = 4  # steps, height, width and channels


def is_robomimic(groups: Mapping[str, Sequence[str]]) -> bool:
    """Whether the groups are demonstrations, each with a group of observations."""
    return all(
        _DEMO.fullmatch(group) and any(path.startswith("obs/") for path in paths)
        for group, paths in groups.items()
    )


def passed_over(file: h5py.File, group: str, paths: Sequence[str], layout: Layout) -> list[str]:
    """One group's simulator states and pictures, unless a key names the observations."""
    if layout.names_role("obs"):
        return []
    states = [path for path in paths if path == _SIMULATOR_STATES]
    observed = (path for path in paths if path.startswith(("obs/", "next_obs/")))
    shapes = {path: getattr(file[group][path], "shape", None) or () for path in observed}
    pictures = [path for path, shape in shapes.items() if len(shape) >= _PICTURE_AXES]
    # Outside a simulator's file, a small grid may be a measurement like any other.
    pictures = [path for path in pictures if states or math.prod(shapes[path][1:]) > MAX_FEATURES]
    return states if len(pictures) == len(shapes) else [*pictures, *states]


def end_at_success(steps: Steps, unused: Sequence[str], layout: Layout) -> None:
    """`dones` is set while the task is achieved, and may go off again. An episode ends where it first is."""
    if unused:
        steps.warnings.append(f"The simulator's states and the pictures are not used: {listed(unused)}.")
    if layout.after_end is None and "done" in steps.values:
        rows, done = np.arange(len(steps)), steps.values["done"]
        starts = np.maximum.accumulate(np.where(on_previous_row(steps.values["end"]), rows, 0))
        steps.values["done"] = np.maximum.accumulate(np.where(done, rows, -1)) >= starts
