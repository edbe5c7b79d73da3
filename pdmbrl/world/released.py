"""A world model as its file holds it."""

from dataclasses import dataclass
from typing import Any

from pdmbrl.models.loading import rebuild_world
from pdmbrl.models.world import WORLD_MODEL_FILE, WorldModel
from pdmbrl.privacy.guarantee import Guarantee
from pdmbrl.runs.folder import RunFolder
from pdmbrl.runs.tensors import decode


@dataclass(frozen=True)
class ReleasedWorld:
    """The bytes of a world model's file, which also states its guarantee and how it was made."""

    content: bytes
    world: WorldModel
    guarantee: Guarantee
    settings: dict[str, Any]

    @classmethod
    def decode(cls, content: bytes) -> "ReleasedWorld":
        tensors, meta = decode(content)
        return cls(
            content,
            rebuild_world(tensors, meta),
            Guarantee.from_json(meta["guarantee"]),
            meta["settings"],
        )

    @classmethod
    def read(cls, folder: RunFolder) -> "ReleasedWorld":
        folder.read_tensors(WORLD_MODEL_FILE)  # Explains a missing or damaged file.
        return cls.decode((folder.release / WORLD_MODEL_FILE).read_bytes())
