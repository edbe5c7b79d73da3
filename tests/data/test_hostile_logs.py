"""Files that point outside themselves, or that unpack to far more than they seem."""

import tracemalloc
import zipfile

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from numpy.lib import format as npy

from pdmbrl.common.errors import UserError
from pdmbrl.data.trajectories.load import load_trajectories
from tests.data.made import assert_holds, d4rl_arrays, make_episodes, write_hdf5, write_minari, write_npz

EPISODES = make_episodes()
ARRAYS = d4rl_arrays(EPISODES)


def link(file, other):
    file["rewards"] = h5py.ExternalLink(str(other), "rewards")


def virtual(file, other):
    layout = h5py.VirtualLayout((14,), np.float32)
    layout[:] = h5py.VirtualSource(str(other), "rewards", (14,))
    file.create_virtual_dataset("rewards", layout)


def raw(file, other):
    file.create_dataset("rewards", (14,), np.uint8, external=[(str(other), 0, 14)])


def huge_chunks(file, other):
    file.create_dataset("rewards", (14,), np.float32, maxshape=(None,), chunks=(10**8,), compression="gzip")


def deep_groups(file, other):
    file.create_group("/".join("g" * 100))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (link, "link to another file"),
        (virtual, "kept in other files"),
        (raw, "kept in other files"),
        (huge_chunks, "chunks that unpack"),
        (deep_groups, "nested deeper"),
    ],
)
def test_hdf5_stays_inside_its_file_and_the_limits(change, message, tmp_path):
    other, path = write_hdf5(tmp_path / "other.h5", ARRAYS), write_hdf5(tmp_path / "log.h5", ARRAYS)
    with h5py.File(path, "a") as file:
        del file["rewards"]
        change(file, other)
    with pytest.raises(UserError, match=message):
        load_trajectories(path)


def test_compressed_chunks_are_read_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("pdmbrl.data.trajectories.dataset.BLOCK_VALUES", 30)
    with h5py.File(tmp_path / "log.h5", "w") as file:
        for name, array in ARRAYS.items():
            file.create_dataset(name, data=array, chunks=(5, *array.shape[1:]), compression="gzip")
    assert_holds(load_trajectories(tmp_path / "log.h5"), EPISODES, stored_next=False)


@pytest.mark.parametrize("groups", [[""], [f"episode_{number}/" for number in range(10)]])
def test_a_small_file_that_unpacks_to_a_gibibyte(groups, tmp_path):
    with h5py.File(tmp_path / "log.h5", "w") as file:
        for name in (group + key for group in groups for key in ("observations", "actions")):
            file.create_dataset(name, (2**22 // len(groups), 32), np.float32, compression="gzip")
    with pytest.raises(UserError, match="unpacks to over"):
        load_trajectories(tmp_path / "log.h5")


def test_too_many_groups(tmp_path, monkeypatch):
    monkeypatch.setattr("pdmbrl.data.trajectories.hdf5_files.MAX_OBJECTS", 10)
    with pytest.raises(UserError, match="more than the limit of 10 arrays"):
        load_trajectories(write_minari(tmp_path / "set", EPISODES))


@pytest.mark.parametrize(
    ("name", "descr", "shape", "message"),
    [
        ("observations", "<f4", (14, 10**9), "limit is 1 to"),
        ("user", "<U100000000", (14,), "longer than the limit"),
        ("env_id", "<U100000000", (), "longer than the limit"),
    ],
)
def test_an_npz_member_is_refused_from_its_header(name, descr, shape, message, tmp_path):
    path = write_npz(tmp_path / "log.npz", {key: array for key, array in ARRAYS.items() if key != name})
    with zipfile.ZipFile(path, "a") as archive, archive.open(f"{name}.npy", "w") as member:
        npy.write_array_header_1_0(member, {"descr": descr, "fortran_order": False, "shape": shape})
    with pytest.raises(UserError, match=message):
        load_trajectories(path)


@pytest.mark.parametrize(
    "text", ["[" * 100_000, "[]", '{"data_format": "csv"}'], ids=["deep", "list", "format"]
)
def test_bad_minari_metadata(text, tmp_path):
    (write_minari(tmp_path / "set", EPISODES) / "data/metadata.json").write_text(text)
    with pytest.raises(UserError, match=r"nested|not Minari's metadata|data_format"):
        load_trajectories(tmp_path / "set")


@pytest.mark.parametrize("in_file", [False, True])
def test_one_long_name_does_not_widen_the_others(in_file, tmp_path):
    users = ["x" * 50_000, *map(str, range(3999))]
    arrays = {"obs": np.ones(4000), "action": np.ones(4000), "episode": np.arange(4000), "user": users}
    if in_file:
        arrays = write_hdf5(tmp_path / "log.h5", arrays | {"user": np.array(users, h5py.string_dtype())})
    tracemalloc.start()
    owners, peak = load_trajectories(arrays).owners, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (owners.max(), peak < 20e6) == (3999, True)  # At full width the names take 200 MB or more.


@pytest.mark.parametrize("stored_as", ["table", "arrow", "parquet"])
def test_long_runs_of_one_value_count_in_full(stored_as, tmp_path, monkeypatch):
    monkeypatch.setenv("PDMBRL_MAX_DATASET_GIB", "0.05")
    zeros = pa.FixedSizeListArray.from_arrays(np.zeros(4_000_000, np.float32), 4000)
    others = dict.fromkeys(("actions", "rewards", "terminations", "truncations"), np.zeros(len(zeros)))
    table, source = pa.table({"observations": zeros, **others}), tmp_path / "log"
    if stored_as == "table":
        pq.write_table(table, source)
    else:
        part = next(write_minari(source, EPISODES, stored_as).glob("data/0/part*"))
        write = pq.write_table if stored_as == "parquet" else pyarrow.feather.write_feather
        write(table, part, compression="zstd")
    with pytest.raises(UserError, match="unpacks to"):
        load_trajectories(source)
