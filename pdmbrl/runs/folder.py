"""A run's folder: `release/` may be published, `tensorboard/` and `sensitive/` may not."""

import hashlib
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from torch import Tensor

from pdmbrl.common.console import warn
from pdmbrl.common.errors import UserError
from pdmbrl.runs import files
from pdmbrl.runs.tensors import Meta, Tensors, decode, encode

FORMAT_VERSION = 1

_IDENTITY = Path("sensitive", "run.json")
_LOCK = Path("sensitive", "lock")
_RELEASE_FORMAT = "format.json"
_DIGEST_BYTES = hashlib.sha256().digest_size


@dataclass(frozen=True)
class RunFolder:
    path: Path
    release: Path

    @classmethod
    def create(cls, path: str | Path) -> "RunFolder":
        """Start a run in a new or empty folder. Hold `lock()` while writing to it."""
        path = Path(path).expanduser()
        cls.refuse_if_used(path)
        folder = cls(path, path / "release")
        with files.explained_write_errors(path):
            for directory in (folder.release, folder.tensorboard):
                directory.mkdir(parents=True, exist_ok=True)
            folder.sensitive.mkdir(mode=0o700, exist_ok=True)
            folder.sensitive.chmod(0o700)
        with folder.lock():
            cls.refuse_if_used(path)  # Another process may have come and gone meanwhile.
            identity = {"format_version": FORMAT_VERSION, "run_id": secrets.token_hex(8)}
            files.write_json(path / _IDENTITY, identity)
        return folder

    @classmethod
    def open(cls, path: str | Path) -> "RunFolder":
        """Open a run, or a bare `release/` folder that someone published."""
        path = Path(path).expanduser()
        for marker, release in _markers(path):
            if _is_readable_file(marker):
                files.read_versioned(marker, FORMAT_VERSION)
                return cls(path, release)
        cause = "is not a pdmbrl run" if path.exists() else "does not exist"
        raise UserError(f"{path} {cause}. Give the `out` folder of a run, or its release/ folder.")

    @staticmethod
    def is_run(path: str | Path) -> bool:
        return any(_is_readable_file(marker) for marker, _ in _markers(Path(path).expanduser()))

    @staticmethod
    def is_used(path: str | Path) -> bool:
        """Whether `path` holds anything to lose. A run that stopped before its first checkpoint does not."""
        path = Path(path).expanduser()
        bookkeeping = (path / _IDENTITY, path / _LOCK)
        return path.is_file() or any(
            not entry.is_dir() and entry not in bookkeeping and entry.suffix != files.PARTIAL_SUFFIX
            for entry in path.rglob("*")
        )

    @classmethod
    def refuse_if_used(cls, path: str | Path) -> None:
        if not cls.is_used(path):
            return
        if cls.is_run(path):
            raise UserError(
                f"{path} already holds a run, and a run is never overwritten. "
                "Choose another `out`, or continue a training run with resume=true."
            )
        raise UserError(f"{path} exists and is not an empty folder. Choose another `out`.")

    @property
    def sensitive(self) -> Path:
        return self.path / "sensitive"

    @property
    def tensorboard(self) -> Path:
        return self.path / "tensorboard"

    @property
    def run_id(self) -> str:
        """The run's random name in the ledger."""
        if not _is_readable_file(self.path / _IDENTITY):
            raise UserError(
                f"{self.path} is a published release, which no ledger knows. Give the run's own folder."
            )
        return str(files.read_versioned(self.path / _IDENTITY, FORMAT_VERSION)["run_id"])

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Keep other processes out of this run. The system drops the lock if this process dies."""
        if not self.sensitive.is_dir():
            raise UserError(f"{self.path} has no sensitive/ folder, so it cannot be continued. Use `from`.")
        lock = FileLock(self.path / _LOCK)
        with files.explained_write_errors(self.path):
            try:
                lock.acquire(blocking=False)
            except Timeout:
                raise UserError(
                    f"Another process is working in {self.path}. Wait for it, or choose another `out`."
                ) from None
        try:
            for leftover in self.path.rglob(f".*{files.PARTIAL_SUFFIX}"):
                leftover.unlink(missing_ok=True)
            yield
        except KeyboardInterrupt:
            raise KeyboardInterrupt(f"To continue the run, give resume=true out={self.path}") from None
        finally:
            lock.release()

    def save_checkpoint(self, name: str, tensors: Mapping[str, Tensor], meta: Mapping[str, Any]) -> None:
        """Write a checksummed checkpoint and a spare copy of it.

        The spare is never an older state: going back to one would repeat rounds whose results were
        already logged, and so spend budget twice.
        """
        payload = encode(tensors, meta)
        data = hashlib.sha256(payload).digest() + payload
        main, spare = self._checkpoint_paths(name)
        with files.explained_write_errors(spare):
            spare.unlink(missing_ok=True)
        files.write_atomically(main, data)
        files.write_atomically(spare, data)

    def load_checkpoint(self, name: str) -> tuple[Tensors, Meta] | None:
        """The checkpoint of that name, or None if there never was one."""
        main, spare = self._checkpoint_paths(name)
        if not main.exists() and not spare.exists():
            return None
        if (payload := _verified_payload(main)) is not None:
            return decode(payload)
        if (payload := _verified_payload(spare)) is not None:
            warn(f"The checkpoint {main} is damaged. Its spare copy is intact and replaces it.")
            files.write_atomically(main, spare.read_bytes())
            return decode(payload)
        raise UserError(
            f"The checkpoint {main} is damaged, and it has no intact spare copy. "
            "Start a new run with another `out`. Whatever is in release/ is untouched: if the world "
            f"model is there, `from={self.path}` reuses it at no cost in epsilon."
        )

    def _checkpoint_paths(self, name: str) -> tuple[Path, Path]:
        return self.sensitive / f"{name}.checkpoint", self.sensitive / f"{name}.checkpoint.spare"

    def publish_bytes(self, name: str, data: bytes) -> None:
        if not self.has(_RELEASE_FORMAT):
            files.write_json(self.release / _RELEASE_FORMAT, {"format_version": FORMAT_VERSION})
        files.write_atomically(self.release / name, data)

    def publish_text(self, name: str, text: str) -> None:
        self.publish_bytes(name, text.encode())

    def publish_json(self, name: str, value: Any) -> None:
        self.publish_text(name, f"{files.to_json(value)}\n")

    def publish_tensors(self, name: str, tensors: Mapping[str, Tensor], meta: Mapping[str, Any]) -> None:
        self.publish_bytes(name, encode(tensors, meta))

    def has(self, name: str) -> bool:
        return (self.release / name).is_file()

    def read_bytes(self, name: str) -> bytes:
        return self._released(name).read_bytes()

    def read_json(self, name: str) -> Any:
        return files.read_json(self._released(name))

    def read_tensors(self, name: str) -> tuple[Tensors, Meta]:
        path = self._released(name)
        try:
            return decode(path.read_bytes())
        except (OSError, ValueError) as error:
            raise UserError(f"{path} is damaged ({error}). Restore it from a backup.") from error

    def _released(self, name: str) -> Path:
        if not self.has(name):
            raise UserError(
                f"The run {self.path} has not released {name}. Give a run of the kind that has one, or "
                "finish an interrupted run with resume=true."
            )
        return self.release / name


def _markers(path: Path) -> list[tuple[Path, Path]]:
    """The files that mark `path` as a run, each with the place of the release in that case."""
    return [
        (path / "release" / _RELEASE_FORMAT, path / "release"),
        (path / _IDENTITY, path / "release"),
        (path / _RELEASE_FORMAT, path),
    ]


def _is_readable_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # sensitive/ of another user's run
        return False


def _verified_payload(path: Path) -> bytes | None:
    try:
        data = path.read_bytes()
    except OSError:
        return None
    digest, payload = data[:_DIGEST_BYTES], data[_DIGEST_BYTES:]
    return payload if hashlib.sha256(payload).digest() == digest else None
