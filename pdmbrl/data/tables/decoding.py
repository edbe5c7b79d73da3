"""A file's bytes as text."""

import gzip
import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import charset_normalizer
import pyarrow as pa

from pdmbrl.common.errors import UserError
from pdmbrl.data.limits import check_bytes, check_unpacked

CHUNK_CHARACTERS = 1 << 22
ASK_FOR_ENCODING = "Name it, as in encoding=cp1252 (Western Europe) or encoding=cp1251, or save it as UTF-8"

_SAMPLE_BYTES = 1 << 20
_LEGACY = "cp1252"
_ENCODINGS = ["utf_8", "utf_32", "utf_16", _LEGACY]


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str
    guessed: bool
    """Whether letters outside ASCII may be wrong: nothing in a file tells one code page from another."""

    def open(self) -> TextIO:
        return io.TextIOWrapper(open_bytes(self.path), self.encoding)

    def chunks(self) -> Iterator[str]:
        """The whole text in pieces, up to the limits on size."""
        size, stored = 0, self.path.stat().st_size
        with self.open() as file:
            while text := file.read(CHUNK_CHARACTERS):
                size += len(text)
                check_unpacked(str(self.path), size, stored)
                check_bytes(str(self.path), size // 8, "the values read so far")
                yield text

    def read(self) -> str:
        check_bytes(str(self.path), 4 * sum(map(len, self.chunks())), "its records")
        return "".join(self.chunks()).removeprefix("\ufeff")


def text_file(path: Path, encoding: str | None) -> TextFile:
    """`path` in the user's `encoding`, or else in the first of the usual ones that it can be in."""
    if encoding is not None:
        try:
            "".encode(encoding)
        except (LookupError, ValueError):
            raise UserError(f"encoding={encoding} is not a known encoding. {ASK_FOR_ENCODING}.") from None
        return TextFile(path, encoding, False)
    with open_bytes(path) as file:
        sample = file.read(_SAMPLE_BYTES)
    if len(sample) == _SAMPLE_BYTES:  # End between characters, whatever their width.
        ends = (end for end in range(len(sample), 0, -4) if sample[end - 2 : end].isascii())
        sample = sample[: next(ends, None)]
    matches = charset_normalizer.from_bytes(
        sample, cp_isolation=_ENCODINGS, threshold=float("inf"), preemptive_behaviour=False
    )
    # The library's own ranking follows how much a text looks like prose, which one odd record can change.
    found = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if found is None or "\0" in str(found).partition("\n")[0]:
        raise UserError(
            f"{path} is in no known format: it is binary or damaged, or it has another encoding, such as "
            f"utf-16-le without a byte-order mark. {ASK_FOR_ENCODING}."
        )
    return TextFile(path, found.encoding, found.encoding == _LEGACY)


def is_also_utf8(text: str, encoding: str) -> bool:
    """Whether `text` would have other letters, had no other bytes ruled UTF-8 out."""
    stored = text.encode(encoding)
    return not text.isascii() and stored.decode(errors="ignore").encode() == stored


def open_bytes(path: Path) -> gzip.GzipFile | io.BufferedReader:
    with path.open("rb") as file:
        compressed = file.read(2) == b"\x1f\x8b"
    return gzip.GzipFile(path) if compressed else path.open("rb")


@contextmanager
def explained(source: str) -> Iterator[None]:
    """Turn what the format libraries raise on a bad file into one message."""
    try:
        yield
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise UserError(
            f"Cannot open {source}: {error.strerror}. Check the path and its permissions."
        ) from error
    except MemoryError as error:
        raise UserError(f"{source} does not fit in this machine's memory. Use fewer rows.") from error
    except UnicodeDecodeError as error:
        near = error.object[max(0, error.start - 20) : error.end + 20]
        raise UserError(
            f"{source} is not {error.encoding} near {near!r}, so it is damaged or has another encoding. "
            f"{ASK_FOR_ENCODING}."
        ) from error
    except (pa.ArrowException, OSError, EOFError, UnicodeError, zlib.error, zipfile.BadZipFile) as error:
        raise UserError(f"{source} is truncated or damaged ({error}). Copy or export it again.") from error
