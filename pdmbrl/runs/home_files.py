"""Files and locks in the home, which is shared with whoever may write to its folder, whatever their umask."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock

from pdmbrl.common.folders import home
from pdmbrl.runs.files import explained_write_errors, write_atomically


def write_in_home(path: Path, data: bytes) -> None:
    """As `write_atomically`, for the accounts that share the file's folder."""
    make_home_folder(path.parent)
    write_atomically(path, data, _file_mode(path.parent))


def home_lock(path: Path, timeout: float = -1) -> BaseFileLock:
    """The system drops it when its process ends, and any account that shares the folder can then take it."""
    make_home_folder(path.parent)
    return FileLock(path, timeout, _file_mode(path.parent))


def make_home_folder(path: Path) -> None:
    with explained_write_errors(path):
        if path == home():
            path.mkdir(0o770, parents=True, exist_ok=True)
        elif not path.is_dir():
            make_home_folder(path.parent)
            mode = _folder_mode(path.parent)
            path.mkdir(mode, exist_ok=True)
            if mode & stat.S_IWGRP and hasattr(os, "chown"):
                mode |= stat.S_ISGID  # Its files then belong to its group, and not to their maker's.
                with suppress(PermissionError):
                    os.chown(path, -1, path.parent.stat().st_gid)
            with suppress(PermissionError):  # Another account made it first.
                path.chmod(mode)


def _folder_mode(parent: Path) -> int:
    with explained_write_errors(parent):
        mode = parent.stat().st_mode
    return stat.S_IRWXU | stat.S_IRWXG * bool(mode & stat.S_IWGRP) | stat.S_IRWXO * bool(mode & stat.S_IWOTH)


def _file_mode(parent: Path) -> int:
    return _folder_mode(parent) & 0o666
