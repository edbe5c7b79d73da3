"""Ledgers from before rosters know their data by its fingerprint alone, which any change escapes.

So that data is sought at the beginning of the data at hand, and under the keys with which their runs read.
"""

import hashlib
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from pdmbrl.common.errors import UserError
from pdmbrl.data.trajectories.dataset import Trajectories
from pdmbrl.data.trajectories.fingerprint import fingerprint, row_hashes
from pdmbrl.privacy.ledger_folder import LedgerFolder, of_file
from pdmbrl.runs.folder import RunFolder
from pdmbrl.runs.origins import started_with


def fingerprints_without_rosters() -> set[str]:
    folder = LedgerFolder()
    return set(folder.fingerprints()) - set(map(of_file, folder.roster_files()))


def settings_of_runs(fingerprints: Collection[str]) -> Iterator[dict[str, Any]]:
    """Of the user's own training runs on these datasets, as far as their folders are still there."""
    for name in sorted(fingerprints):
        with suppress(UserError):  # Damage is explained to whoever uses that ledger.
            for entry in LedgerFolder().follow(name)[1].entries.values():
                place = re.sub(r"^\w+ in ", "", entry.label)
                with suppress(UserError):
                    if (
                        entry.dataset == name
                        and place != entry.label
                        and (run := RunFolder.open(place)).is_own()
                    ):
                        yield started_with(run)


def beginnings(data: Trajectories, fingerprints: Collection[str]) -> Iterator[Trajectories]:
    """`data` or its first episodes, wherever those have one of the `fingerprints`."""
    if fingerprint(data) in fingerprints:
        yield data
    before = np.zeros(2, "<u8")
    for rows, hashes in row_hashes(data):
        sums = before + hashes.cumsum(0, dtype=np.uint64)
        before = sums[-1]
        for episodes in range(*np.searchsorted(data.offsets[:-1], (rows.start, rows.stop), "right")):
            steps = int(data.offsets[episodes])
            shape = f"{steps},{data.observation_dim},{data.action_dim}".encode()
            if hashlib.sha256(shape + sums[steps - rows.start - 1].tobytes()).hexdigest() in fingerprints:
                yield _first_episodes(data, episodes)


def _first_episodes(data: Trajectories, count: int) -> Trajectories:
    """With only what a ledger reads cut to size."""
    rows = slice(data.offsets[count])
    return replace(
        data,
        observations=data.observations[rows],
        actions=data.actions[rows],
        rewards=None if data.rewards is None else data.rewards[rows],
        offsets=data.offsets[: count + 1],
        owners=None if data.owners is None else data.owners[:count],
        identifiers=data.identifiers.take(np.arange(data.episodes) < count),
    )
