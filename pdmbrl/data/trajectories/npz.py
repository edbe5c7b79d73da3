"""NumPy archives. Members are streamed, and pickled ones are never opened."""

import math
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from pdmbrl.common.errors import UserError
from pdmbrl.data.roles import ColumnMapping
from pdmbrl.data.trajectories.arrays import ENV_KEYS, as_text, read_arrays
from pdmbrl.data.trajectories.dataset import row_blocks
from pdmbrl.data.trajectories.episodes import Steps
from pdmbrl.data.trajectories.fields import Field


def read_npz(path: Path, columns: ColumnMapping | None) -> Steps:
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if name.endswith(".npy")]
        if not members and archive.namelist():
            raise UserError(
                f"{path} is a ZIP archive without NumPy arrays. "
                "Unpack it or, if it is a spreadsheet, save it as CSV."
            )
        fields = {
            field.name: field for field in (archive_field(str(path), archive, name) for name in members)
        }
        steps = read_arrays(str(path), {name: f for name, f in fields.items() if f.shape}, columns)
        for key in ENV_KEYS:
            if key in fields and not fields[key].shape and fields[key].dtype.kind in "SU":
                with archive.open(f"{key}.npy") as member:
                    steps.recorded_env_id = as_text(npy.read_array(member, allow_pickle=False).item())
    return steps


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
            if column_major:
                yield npy.read_array(member, allow_pickle=False)
                return
            _header(member)
            for rows in row_blocks(shape[0], width := math.prod(shape[1:])):
                size = (rows.stop - rows.start) * width * dtype.itemsize
                if len(data := member.read(size)) < size:
                    raise field.error("is truncated. Copy or export the file again", rows.start)
                yield np.frombuffer(data, dtype).reshape(-1, *shape[1:])

    field = Field(source, name, shape, dtype, blocks)
    return field
