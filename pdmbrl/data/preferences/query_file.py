"""queries.npz: unlabelled pairs of segments, with the record of the world model that drew them."""

import hashlib
import io
import json
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pdmbrl.common.errors import UserError
from pdmbrl.data.preferences.pairs import Segments
from pdmbrl.data.preferences.sources import open_archive

QUERY_FILE = "queries.npz"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Queries:
    """`world_model` is the SHA-256 of the released file that the segments were drawn from.

    `private` says whether that model was.
    """

    segments: Segments
    world_model: str
    private: bool

    @property
    def name(self) -> str:
        """What label files call this set. It changes with any segment."""
        content = self.segments.steps.tobytes() + self.segments.lengths.tobytes() + self.world_model.encode()
        # The letter keeps spreadsheets from taking it for a number.
        return "q" + hashlib.sha256(content + bytes([self.private])).hexdigest()[:15]

    @property
    def provenance(self) -> dict[str, Any]:
        return {
            "source": "queries",
            "world_model": self.world_model,
            "private": self.private,
            "queries": self.name,
        }

    def to_bytes(self) -> bytes:
        record = json.dumps({"format_version": FORMAT_VERSION, **self.provenance})
        arrays: dict[str, Any] = {"provenance": np.array(record)}
        for index, side in enumerate("ab"):
            parts = np.split(self.segments.steps[:, index], [self.segments.observation_dim], axis=-1)
            arrays[f"observations_{side}"], arrays[f"actions_{side}"] = parts
            arrays[f"length_{side}"] = self.segments.lengths[:, index]
        buffer = io.BytesIO()
        np.savez(buffer, **arrays)
        return buffer.getvalue()


def read_queries(path: Path) -> Queries:
    """From a `queries` folder, or the file in it."""
    path = path / QUERY_FILE if path.is_dir() else path
    remedy = "Give the `out` folder of `pdmbrl queries`, as it was written"
    try:
        with open_archive(path), np.load(path, allow_pickle=False) as stored:
            record = json.loads(str(stored["provenance"]))
            if (version := record["format_version"]) <= FORMAT_VERSION:
                sides = [
                    np.concatenate([stored[f"observations_{s}"], stored[f"actions_{s}"]], -1) for s in "ab"
                ]
                lengths = np.stack([stored["length_a"], stored["length_b"]], 1)
                segments = Segments(np.stack(sides, 1), lengths, stored["observations_a"].shape[-1])
                queries = Queries(segments, record["world_model"], bool(record["private"]))
                intact = queries.name == record["queries"]
    except FileNotFoundError:
        raise UserError(f"{path} does not exist. {remedy}.") from None
    except UserError:
        raise
    except (OSError, LookupError, TypeError, EOFError, MemoryError, zlib.error) as error:
        raise UserError(f"{path} is damaged, or is not a file of queries. {remedy}.") from error
    if version > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}, which this pdmbrl cannot read. Upgrade pdmbrl."
        )
    if not intact:
        raise UserError(f"The segments in {path} were changed after they were drawn. {remedy}.")
    return queries
