"""Durable writes, strict JSON and format versions."""

import errno
import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from pdmbrl.common.errors import UserError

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


def write_atomically(path: Path, data: bytes) -> None:
    """After a crash at any moment, `path` holds either its old content or all of `data`."""
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    with explained_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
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


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path and its rights.") from error
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}). Restore it from a backup.") from error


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
