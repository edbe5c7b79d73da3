"""A release's format.json: its format version, and the SHA-256 of each of its files."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from pydantic import Field

from pdmbrl.common.destinations import FORMAT_FILE
from pdmbrl.runs import files, limits
from pdmbrl.runs.stored import Stored, explained_damage

# No part of a name starts with a dot, so none leads out of the release.
_NAME_PATTERN = r"^\w[\w.-]*(/\w[\w.-]*)*$"
_Name = Annotated[str, Field(pattern=_NAME_PATTERN, max_length=255)]
_Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
_Digests = Annotated[dict[_Name, _Digest], Field(max_length=limits.MAX_FILES)]


class Checksums(Stored):
    format_version: Annotated[int, Field(ge=1)]
    sha256: _Digests | None = None
    """None in a release from before there were checksums."""
    replaced: _Digests = Field(default_factory=dict)
    """The former content of files that are being replaced, which a crash may leave in place."""

    @classmethod
    def read(cls, release: Path, newest: int) -> "Checksums":
        path = release / FORMAT_FILE
        files.check_plain_file(release, path, limits.MAX_TEXT_BYTES)
        with explained_damage(path):
            return cls.model_validate(files.read_versioned(path, newest))

    def check(self, name: str, digest: str) -> None:
        """Raise ValueError unless the file `name` may have this SHA-256."""
        if self.sha256 is not None and digest not in (self.sha256.get(name), self.replaced.get(name)):
            raise ValueError(f"it does not match its checksum in {FORMAT_FILE}")

    def write(self, release: Path) -> None:
        files.write_json(release / FORMAT_FILE, self.model_dump(exclude_defaults=True))


def publish(release: Path, name: str, data: bytes, version: int) -> None:
    """Write a file and its checksum, so that after a crash at any moment the two still agree."""
    exists = (release / FORMAT_FILE).exists()
    before = Checksums.read(release, version) if exists else Checksums(format_version=version)
    digests = dict(_present_digests(release)) if before.sha256 is None else before.sha256
    others = {other: digest for other, digest in before.replaced.items() if other != name}
    after = Checksums(
        format_version=before.format_version,
        sha256=digests | {name: hashlib.sha256(data).hexdigest()},
        replaced=others,
    )
    replaces = (release / name).is_file()
    former = {name: file_digest(release / name)} if replaces else {}
    after.model_copy(update={"replaced": others | former}).write(release)
    files.write_atomically(release / name, data)
    if replaces:
        after.write(release)


def file_digest(path: Path) -> str:
    with files.explained_read_errors(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _present_digests(release: Path) -> Iterator[tuple[str, str]]:
    """Of what a run that began without checksums has published so far."""
    for path in sorted(release.rglob("*")):
        name = path.relative_to(release).as_posix()
        if path.is_file() and name != FORMAT_FILE and re.fullmatch(_NAME_PATTERN, name):
            yield name, file_digest(path)
