"""Durable writes, guarded reads, strict JSON and format versions."""

import errno
import json
import math
import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from pdmbrl.common.errors import UserError
from pdmbrl.config.limits import MAX_JSON_NESTING
from pdmbrl.runs.stored import explained_damage

PARTIAL_SUFFIX = ".partial"


@contextmanager
def explained_write_errors(path: Path) -> Iterator[None]:
    """Turn a failure to write `path` into a message with a remedy."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise UserError(
                f"No space left to write {path}: the disk or quota is full. What was saved before is intact. "
                "Free some space and repeat the command (with resume=true, to continue a training run)."
            ) from error
        raise UserError(
            f"Cannot write {path}: {error.strerror or error}. Choose a place that you can write to."
        ) from error


def write_atomically(path: Path, data: bytes, mode: int | None = None) -> None:
    """After a crash at any moment, `path` holds either its old content or all of `data`."""
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    with explained_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.unlink(missing_ok=True)  # A link of that name would be written through.
            with partial.open("xb") as file:
                if mode is not None:
                    partial.chmod(mode)
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    _sync_directory(path.parent)


def _sync_directory(path: Path) -> None:
    with suppress(OSError):  # Windows and some network file systems cannot sync a directory.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def to_json(value: Any, indent: int | None = 2) -> str:
    """Strict JSON: an infinity becomes the string "inf", which `float` reads back, and NaN becomes null."""
    return json.dumps(_plain(value), indent=indent, allow_nan=False)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return str(value) if isinstance(value, Path) else value


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, f"{to_json(value)}\n".encode())


@contextmanager
def explained_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path and its rights.") from error
    except MemoryError:
        raise UserError(f"{path} does not fit in memory. Open it on a machine with more.") from None


def refuse_links(root: Path, path: Path) -> None:
    """Refuse unless all that exists on the way from `root` down to `path` is plain folders and files."""
    parts = path.relative_to(root).parts
    for step in (root.joinpath(*parts[: count + 1]) for count in range(len(parts))):
        try:
            mode = step.lstat().st_mode
        except OSError:  # Whoever opens it finds it missing or closed.
            return
        if stat.S_ISLNK(mode):
            raise UserError(
                f"{step} is a symbolic link, and no link in a run is followed. If you trust where it leads, "
                "put a copy of that in its place."
            )
        if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
            raise UserError(f"{step} is a pipe, a socket or a device, and not a file. Get a new copy of it.")


def check_plain_file(root: Path, path: Path, most_bytes: float = math.inf) -> None:
    """Refuse unless `path` is really inside `root`, and can be read without waiting or filling the memory."""
    refuse_links(root, path)
    with explained_read_errors(path):
        size = path.stat().st_size
    if size > most_bytes:
        raise UserError(
            f"{path} has {size:,} bytes, past the limit of {most_bytes:,} for such a file. Get a new copy."
        )


def parse_json(data: bytes | str) -> Any:
    """Raises ValueError for anything but JSON within the limit on nesting."""
    with suppress(RecursionError):
        value = json.loads(data)
        level = [value]
        for _ in range(MAX_JSON_NESTING + 1):
            containers = [item for item in level if isinstance(item, dict | list)]
            if not containers:
                return value
            level = [x for item in containers for x in (item.values() if isinstance(item, dict) else item)]
    raise ValueError(f"it is nested deeper than the limit of {MAX_JSON_NESTING} levels")


def read_json(path: Path) -> Any:
    with explained_read_errors(path), explained_damage(path):
        return parse_json(path.read_bytes())


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """Read a JSON object whose `format_version` must be one that this release understands."""
    content = read_json(path)
    if not isinstance(content, dict) or not isinstance(content.get("format_version"), int):
        raise UserError(f"{path} is damaged (it has no format version). Restore it from a backup.")
    if content["format_version"] > newest:
        raise UserError(
            f"{path} has format version {content['format_version']}, and this pdmbrl reads up to "
            f"version {newest}. Upgrade pdmbrl."
        )
    return content
