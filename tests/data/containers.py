"""One log, as arrays with one row a step, stored in each container that can hold it."""

import itertools

import h5py
import numpy as np
import pyarrow as pa

from tests.data.made import write_csv, write_hdf5, write_npz, write_parquet


def stored_text(arrays):
    def stored(array):
        return np.array(array.tolist(), h5py.string_dtype()) if array.dtype.kind == "U" else array

    return {name: stored(array) for name, array in arrays.items()}


def rows_of(arrays):
    columns = {}
    for name, array in arrays.items():
        parts = {name: array} if array.ndim == 1 else {f"{name}_{i}": part for i, part in enumerate(array.T)}
        columns |= {key: part.tolist() for key, part in parts.items()}
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


FLAT = {
    "npz": write_npz,
    "hdf5": lambda path, arrays: write_hdf5(path, stored_text(arrays)),
    "csv": lambda path, arrays: write_csv(path, rows_of(arrays)),
    "parquet": lambda path, arrays: write_parquet(path, rows_of(arrays)),
    "mapping": lambda path, arrays: arrays,
    "arrow": lambda path, arrays: pa.Table.from_pylist(rows_of(arrays)),
}


def joined(pieces):
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


def units_of(data):
    """Each unit of privacy as the bytes of its episodes, in their order."""
    arrays = (data.observations, data.actions, data.rewards, data.next_observations)
    episodes = [
        b"".join(array[start:stop].tobytes() for array in (*arrays, data.has_next, data.terminated))
        for start, stop in itertools.pairwise(data.offsets)
    ]
    units = {}
    for owner, episode in zip(
        range(data.episodes) if data.owners is None else data.owners, episodes, strict=True
    ):
        units.setdefault(owner, []).append(episode)
    return [tuple(unit) for unit in units.values()]
