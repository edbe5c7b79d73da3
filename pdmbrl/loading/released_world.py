"""A world model as its file holds it."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any

from pdmbrl.common.errors import as_user_error
from pdmbrl.config.limit_keys import Limit
from pdmbrl.loading.releases import SETTINGS_FILE, StoredWorld, open_world, read_training_settings
from pdmbrl.models.release import Release
from pdmbrl.models.world import Simulator
from pdmbrl.nets.modules import ModuleFactory
from pdmbrl.privacy.guarantee import Guarantee
from pdmbrl.runs.folder import RunFolder
from pdmbrl.runs.stored import cause_of


def explained_failure() -> AbstractContextManager[None]:
    """Turns a ValueError about parts that this process has just fitted into one message."""
    return as_user_error(
        lambda error: (
            f"Training ended in a world model that cannot be used ({cause_of(error)}). If it "
            "diverged, train a new one with a lower model.learning_rate."
        ),
        ValueError,
    )


@dataclass(frozen=True)
class ReleasedWorld:
    """The bytes of a world model's file, which also states its guarantee and how it was made."""

    content: bytes
    release: Release
    guarantee: Guarantee
    settings: dict[str, Any]
    allowed: str | None = None
    """The formula that the policy of the run which holds this file keeps."""
    limits: dict[str, Limit] = field(default_factory=dict)
    """Likewise, by column."""

    @property
    def world(self) -> Simulator:
        return self.release.simulator

    @classmethod
    def decode(cls, content: bytes, dynamics: ModuleFactory | None = None) -> "ReleasedWorld":
        """For a model that this process has just fitted. Any other is opened with `read`."""
        with explained_failure():
            stored = StoredWorld.decode(content)
        return cls._of(stored, stored.build(dynamics))

    @classmethod
    def read(
        cls, folder: RunFolder, env: str | None = None, dynamics: ModuleFactory | None = None
    ) -> "ReleasedWorld":
        """`env` is the environment that the user named, if any."""
        released = cls._of(*open_world(folder, env, dynamics))
        if not folder.has(SETTINGS_FILE):
            return released
        stated = read_training_settings(folder)
        limits = {name: finding.limit for name, finding in stated.limits.items()}
        return replace(released, allowed=stated.allowed, limits=limits)

    @classmethod
    def _of(cls, stored: StoredWorld, release: Release) -> "ReleasedWorld":
        meta = stored.meta
        return cls(stored.content, release, Guarantee.from_json(meta["guarantee"]), meta["settings"])
