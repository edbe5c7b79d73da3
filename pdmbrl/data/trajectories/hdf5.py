"""HDF5 files in the layouts of D4RL and d3rlpy, or with one group an episode."""

import re
from functools import partial
from pathlib import Path, PurePosixPath

import h5py
import numpy as np

from pdmbrl.common.errors import UserError
from pdmbrl.data.trajectories import robomimic
from pdmbrl.data.trajectories.array_roles import refuse_sole_owner
from pdmbrl.data.trajectories.arrays import ENV_KEYS, read_arrays
from pdmbrl.data.trajectories.episode_lists import Episode, grouped, read_episodes
from pdmbrl.data.trajectories.fields import Field
from pdmbrl.data.trajectories.group_owners import with_inherited_owner
from pdmbrl.data.trajectories.hdf5_files import field_at, leaf_paths, open_hdf5
from pdmbrl.data.trajectories.layout import Layout
from pdmbrl.data.trajectories.name_codes import as_text
from pdmbrl.data.trajectories.steps import Steps

BOUND_KEYS = ("action_low", "action_high")
# d3rlpy 2 stores `actions_7` for its eighth episode, and the parts of a tuple as `observations_7_0`, ...
_D3RLPY_NAME = re.compile(r"(observations)_(\d{1,9})_(\d+)|(.+)_(\d{1,9})")


def is_hdf5(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x89HDF" or bool(h5py.is_hdf5(path))


def read_hdf5(path: Path, layout: Layout) -> Steps:
    source = str(path)
    with open_hdf5(path) as file:
        paths = leaf_paths(source, file)
        refuse_sole_owner(source, file.attrs, layout)
        if "num_episodes" in paths and {"observations_0", "observations_0_0"} & set(paths):
            steps = read_episodes(source, _d3rlpy_episodes(source, file, paths), layout)
        elif groups := grouped(paths, layout):
            steps = _read_groups(source, file, groups, layout)
        else:
            arrays = [name for name in paths if isinstance(file.get(name), h5py.Dataset)]
            steps = read_arrays(source, {name: field_at(source, file, name) for name in arrays}, layout)
        if "discrete_action" in paths:
            steps.discrete_actions = bool(field_at(source, file, "discrete_action").value())
        steps.recorded_env_id = next(
            (as_text(file.attrs[key]) for key in ENV_KEYS if key in file.attrs), None
        )
        if all(key in file.attrs for key in BOUND_KEYS):
            low, high = (np.asarray(file.attrs[key], dtype=np.float32).reshape(-1) for key in BOUND_KEYS)
            if len(low) == len(high) == steps.values["action"].shape[1] and np.isfinite([low, high]).all():
                steps.action_bounds = low, high
    return steps


def _read_groups(source: str, file: h5py.File, groups: dict[str, list[str]], layout: Layout) -> Steps:
    is_robomimic = robomimic.is_robomimic(groups)
    unused = {
        group: robomimic.passed_over(file, group, paths, layout) if is_robomimic else []
        for group, paths in groups.items()
    }
    episodes = [
        _group(source, file, layout, group, [path for path in paths if path not in unused[group]])
        for group, paths in groups.items()
    ]
    steps = read_episodes(source, episodes, layout)
    if is_robomimic:
        robomimic.end_at_success(steps, next(iter(unused.values())), layout)
    return steps


def _group(source: str, file: h5py.File, layout: Layout, group: str, paths: list[str]) -> Episode:
    names = (*paths, *(name for name in file[group].attrs if "/" not in name and name not in paths))
    episode = Episode(repr(group), names, lambda name: field_at(source, file, f"{group}/{name}"))
    above = {
        name: partial(field_at, source, file, f"{parent}/{name}")
        for parent in map(str, reversed(PurePosixPath(group).parents[:-1]))
        for name in file[parent].attrs
    }
    return with_inherited_owner(source, episode, group, layout, above)


def _d3rlpy_episodes(source: str, file: h5py.File, paths: list[str]) -> list[Episode]:
    stored: dict[int, dict[str, str]] = {}
    for path in paths:
        if match := _D3RLPY_NAME.fullmatch(path):
            name = match[4] or f"{match[1]}/{match[3]}"
            stored.setdefault(int(match[2] or match[5]), {})[name] = path
    count = field_at(source, file, "num_episodes").value()
    if count != len(stored) or max(stored) >= count:
        raise UserError(
            f"{source} holds {len(stored)} episodes, but its 'num_episodes' is {count}. Export it again."
        )

    def field(number: int, name: str) -> Field:
        return field_at(source, file, stored[number][name])

    return [Episode(str(number), tuple(stored[number]), partial(field, number)) for number in sorted(stored)]
