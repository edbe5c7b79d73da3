"""HDF5 files in the layouts of D4RL and d3rlpy."""

from pathlib import Path

import h5py
import numpy as np

from pdmbrl.common.errors import UserError
from pdmbrl.data.limits import check_shape
from pdmbrl.data.roles import ColumnMapping, usual_role
from pdmbrl.data.trajectories.arrays import ENV_KEYS, as_text, read_arrays
from pdmbrl.data.trajectories.episodes import Steps, ends_from_lengths
from pdmbrl.data.trajectories.fields import Field

BOUND_KEYS = ("action_low", "action_high")
METADATA_CACHE_BYTES = 1 << 20


def open_hdf5(path: Path) -> h5py.File:
    """Open for reading once through. The default metadata cache grows to 400 MiB over many small arrays."""
    file = h5py.File(path, "r")
    cache = file.id.get_mdc_config()
    cache.set_initial_size = True
    cache.initial_size = cache.min_size = cache.max_size = METADATA_CACHE_BYTES
    file.id.set_mdc_config(cache)
    return file


def read_hdf5(path: Path, columns: ColumnMapping | None) -> Steps:
    source = str(path)
    with open_hdf5(path) as file:
        if "num_episodes" in file and "observations_0" in file:
            return _read_d3rlpy_episodes(source, file)
        steps = read_arrays(source, _step_fields(source, file, columns), columns)
        if "discrete_action" in file:
            steps.discrete_actions = bool(file["discrete_action"][()])
        names = [file.attrs[key] for key in ENV_KEYS if key in file.attrs]
        steps.recorded_env_id = as_text(names[0]) if names else None
        if all(key in file.attrs for key in BOUND_KEYS):
            low, high = (np.asarray(file.attrs[key], dtype=np.float32).reshape(-1) for key in BOUND_KEYS)
            if len(low) == len(high) == steps.actions.shape[1] and np.isfinite([low, high]).all():
                steps.action_bounds = low, high
    return steps


def field_at(source: str, group: h5py.Group, name: str) -> Field:
    """The array `name` of a group, which must exist."""
    full_name = f"{group.name}/{name}".lstrip("/")
    if not isinstance(array := group.get(name), h5py.Dataset):
        raise UserError(f"{source}: field {full_name!r} is missing. Export the data again.")
    return Field.of(source, full_name, array)


def _step_fields(source: str, file: h5py.File, columns: ColumnMapping | None) -> dict[str, Field]:
    """The top-level arrays, those that the mapping names, and an owner kept under `infos/`."""
    mapped = [value for value in (columns or {}).values() if isinstance(value, str) and value]
    arrays = {name: file.get(name) for name in (*file, *mapped)}
    if isinstance(infos := file.get("infos"), h5py.Group):
        arrays = {name: infos.get(name) for name in infos if usual_role(name) == ("user", "")} | arrays
    return {
        name: Field.of(source, name, array)
        for name, array in arrays.items()
        if isinstance(array, h5py.Dataset) and array.shape
    }


def _read_d3rlpy_episodes(source: str, file: h5py.File) -> Steps:
    """d3rlpy 2 stores `observations_0`, `actions_0`, `rewards_0`, `terminated_0`, and so on."""
    count = int(file["num_episodes"][()])
    first = {key: field_at(source, file, f"{key}_0") for key in ("observations", "actions", "rewards")}
    lengths = np.array([field_at(source, file, f"actions_{index}").rows for index in range(count)], np.int64)
    check_shape(source, int(lengths.sum()), first["observations"].width, first["actions"].width)
    arrays = {key: np.empty((lengths.sum(), field.width), np.float32) for key, field in first.items()}
    terminated = np.zeros(lengths.sum(), dtype=bool)
    for index, (length, stop) in enumerate(zip(lengths, np.cumsum(lengths), strict=True)):
        for key, array in arrays.items():
            field = field_at(source, file, f"{key}_{index}")
            field.require_shape(length, array.shape[1], f"'actions_{index}'")
            field.floats(array[stop - length : stop])
        if length:
            terminated[stop - 1] = file[field_at(source, file, f"terminated_{index}").name][()]
    return Steps(
        source=source,
        observations=arrays["observations"],
        actions=arrays["actions"],
        rewards=arrays["rewards"][:, 0],
        flags={"terminated": terminated},
        ends=ends_from_lengths(lengths),
        discrete_actions=first["actions"].dtype.kind in "biu",
    )
