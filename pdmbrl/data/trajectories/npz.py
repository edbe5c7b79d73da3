"""NumPy archives. Members are streamed, and pickled ones are never opened."""

import math
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from pdmbrl.data.tables.kinds import kind_of
from pdmbrl.data.trajectories.arrays import read_fields
from pdmbrl.data.trajectories.dataset import row_blocks
from pdmbrl.data.trajectories.fields import Field, row_weight
from pdmbrl.data.trajectories.layout import Layout
from pdmbrl.data.trajectories.steps import Steps


def is_npz(path: Path) -> bool:
    return kind_of(path) == "npz"


def read_npz(path: Path, layout: Layout) -> Steps:
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if name.endswith(".npy")]
        fields = (archive_field(str(path), archive, name) for name in members)
        return read_fields(str(path), {field.name: field for field in fields}, layout)


def _header(member: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    read = npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
    return read(member)


def archive_field(source: str, archive: zipfile.ZipFile, member_name: str) -> Field:
    name = member_name.removesuffix(".npy")
    with archive.open(member_name) as member:
        shape, column_major, dtype = _header(member)

    def blocks() -> Iterator[NDArray[Any]]:
        if dtype.hasobject:
            raise field.error("is pickled, and pickles are never opened. Store plain numbers or strings")
        with archive.open(member_name) as member:
            if column_major or not shape:
                yield np.atleast_1d(npy.read_array(member, allow_pickle=False))
                return
            _header(member)
            for rows in row_blocks(shape[0], row_weight(shape, dtype)):
                size = (rows.stop - rows.start) * math.prod(shape[1:]) * dtype.itemsize
                if len(data := member.read(size)) < size:
                    raise field.error("is truncated. Copy or export the file again", rows.start)
                yield np.frombuffer(data, dtype).reshape(-1, *shape[1:])

    field = Field(source, name, shape, dtype, blocks, archive.start_dir)
    if min(shape, default=0) < 0:
        raise field.error(f"has the impossible shape {shape}. Copy or export the file again")
    return field
