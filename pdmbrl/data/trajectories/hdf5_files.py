"""Opening an HDF5 file so that only that file is read, and only within the limits."""

import math
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from pdmbrl.common.errors import UserError
from pdmbrl.data.trajectories.fields import Field

METADATA_CACHE_BYTES = 1 << 20
MAX_DEPTH = 16
MAX_OBJECTS = 5_000_000
MAX_SPARE_CHUNK_BYTES = 1 << 26


def open_hdf5(path: Path) -> h5py.File:
    """Open for reading once through. The default metadata cache grows to 400 MiB over many small arrays."""
    file = h5py.File(path, "r")
    cache = file.id.get_mdc_config()
    cache.set_initial_size = True
    cache.initial_size = cache.min_size = cache.max_size = METADATA_CACHE_BYTES
    file.id.set_mdc_config(cache)
    return file


def leaf_paths(source: str, file: h5py.File) -> list[str]:
    """The paths of all arrays and empty groups. No link is followed, and one to another file is refused."""
    paths: list[str] = []

    def visit(name: bytes, link: h5py.h5l.LinkInfo) -> str | None:
        path = name.decode(errors="surrogateescape")
        if link.type not in (h5py.h5l.TYPE_HARD, h5py.h5l.TYPE_SOFT):
            return f"{path[:80]!r} is a link to another file, which is never followed. Copy the data into it"
        if path.count("/") >= MAX_DEPTH:
            return f"its groups are nested deeper than the limit of {MAX_DEPTH}. Flatten them"
        if len(paths) >= MAX_OBJECTS:
            return f"it has more than the limit of {MAX_OBJECTS:,} arrays. Store the episodes end to end"
        if paths and path.startswith(paths[-1] + "/"):
            paths.pop()
        paths.append(path)
        return None

    if problem := file.id.links.visit(visit, info=True):
        raise UserError(f"{source}: {problem}.")
    return paths


def field_at(source: str, file: h5py.File, path: str) -> Field:
    """The array at `path`, or else the attribute there."""
    array = file.get(path)
    if not isinstance(array, h5py.Dataset):
        parent, _, name = path.rpartition("/")
        if (group := file.get(parent or "/")) is None or name not in group.attrs:
            raise UserError(f"{source}: field {path!r} is missing. Export the data again.")
        return Field.of(source, path, np.asarray(group.attrs[name]))
    chunks = array.chunks
    field = replace(
        Field.of(source, path, array, chunks[0] if chunks else 1), file_bytes=file.id.get_filesize()
    )
    if array.is_virtual or array.external:
        raise field.error("is kept in other files, which are never opened. Copy its values into this one")
    if chunks and (math.prod(chunks) - math.prod(field.shape)) * field.dtype.itemsize > MAX_SPARE_CHUNK_BYTES:
        raise field.error("has chunks that unpack to far more than its own size. Save it with smaller ones")
    return field
