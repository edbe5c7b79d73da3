"""A durable record of what every run spent on one dataset, with an optional cap."""

import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from pathlib import Path

from filelock import FileLock

from pdmbrl.common.folders import home
from pdmbrl.privacy.accounting import check_target
from pdmbrl.privacy.guarantee import Guarantee
from pdmbrl.privacy.ledger_account import DEFAULT_DELTA, Account, CapError, Entry
from pdmbrl.privacy.ledger_file import FORMAT_VERSION as FORMAT_VERSION
from pdmbrl.privacy.ledger_file import MOST_BYTES, damaged_ledger, ledger_json, read_ledger_file
from pdmbrl.runs.files import explained_write_errors, write_json


class Ledger:
    """The ledger of the dataset with this fingerprint. Any number of processes may use it at once.

    `earlier` are the fingerprints that earlier readers gave the same file. A ledger under one of them is
    adopted at once, and that name leads here from then on.
    """

    def __init__(self, fingerprint: str, *earlier: str) -> None:
        self._folder, self._fingerprint = home() / "ledger", fingerprint
        self.path = self._folder / f"{fingerprint}.json"
        for name in earlier:
            self._adopt(name)

    @classmethod
    def of_run(cls, run_id: str) -> "Ledger | None":
        """The ledger that the run was charged to."""
        for path in (home() / "ledger").glob("*.json"):
            with suppress(OSError), path.open("rb") as file:
                if f'"{run_id}"'.encode() in file.read(MOST_BYTES):
                    return cls(path.stem)
        return None

    def read(self) -> Account:
        account = self._follow(self._fingerprint)[1]
        for run_id, entry in list(account.entries.items()):
            if entry.holder is not None and not self._is_held(entry.holder):
                account.withdraw(run_id)
        return account

    @contextmanager
    def editing(self) -> Iterator[Account]:
        """The account under a lock. Its changes are written unless the block raises."""
        with self._locked(self._fingerprint) as (path,):
            account = self.read()
            before = deepcopy(account)
            yield account
            if account == Account():
                path.unlink(missing_ok=True)
            elif account != before:
                write_json(path, ledger_json(account))

    @contextmanager
    def holding(self) -> Iterator[str]:
        """A `holder` for a reservation, which then lapses when this block or this process ends.

        So returning a reservation needs no write, and neither SIGKILL nor a full disk can prevent it.
        """
        holder = secrets.token_hex(8)
        path = self._holder_path(holder)
        with ExitStack() as stack:
            with explained_write_errors(path):
                self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                stack.callback(path.unlink, missing_ok=True)
                stack.enter_context(FileLock(path))
            yield holder

    def reserve(self, run_id: str, label: str, epsilon: float, delta: float, unit: str) -> None:
        """Claim budget until it is recorded, or refuse if that would pass the cap."""
        with self.editing() as account:
            account.reserve(run_id, Entry.reservation(label, epsilon, delta, unit))

    def record(self, run_id: str, guarantee: Guarantee) -> None:
        """Give a run its real events. If they pass the cap, its reservation is returned."""
        try:
            with self.editing() as account:
                budget = guarantee.epsilon, guarantee.delta, guarantee.unit
                account.entries.setdefault(run_id, Entry.reservation(run_id, *budget))
                account.record(run_id, guarantee)
        except CapError:
            with self.editing() as account:
                account.withdraw(run_id)
            raise

    def set_cap(self, epsilon: float, delta: float | None = None) -> None:
        """Refuse every later run that would take the total past `epsilon`. Infinity lifts the cap."""
        check_target(epsilon, DEFAULT_DELTA if delta is None else delta)
        with self.editing() as account:
            account.cap, account.delta = epsilon, delta or account.delta

    def _follow(self, fingerprint: str) -> tuple[Path, Account]:
        """The file that holds this fingerprint's account today, and that account."""
        visited = set()
        while fingerprint not in visited:
            visited.add(fingerprint)
            account, moved_to = read_ledger_file(path := self._folder / f"{fingerprint}.json")
            if moved_to is None:
                return path, account
            fingerprint = moved_to
        raise damaged_ledger(path)

    @contextmanager
    def _locked(self, *fingerprints: str) -> Iterator[list[Path]]:
        """These ledgers' files, locked. One may be adopted during the wait, and is then followed."""
        with explained_write_errors(self._folder):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            while True:
                paths = [self._follow(name)[0] for name in fingerprints]
                with ExitStack() as locks:
                    for path in sorted(set(paths)):
                        locks.enter_context(FileLock(path.with_suffix(".lock")))
                    if paths == [self._follow(name)[0] for name in fingerprints]:
                        yield paths
                        return

    def _adopt(self, earlier: str) -> None:
        source = self._follow(earlier)[0]
        if not source.exists() or source == self._follow(self._fingerprint)[0]:
            return
        with self._locked(self._fingerprint, earlier) as (path, source):
            if source != path:
                account, adopted = read_ledger_file(path)[0], read_ledger_file(source)[0]
                account.absorb(adopted)
                # In this order a crash loses nothing, and the next adoption finishes the work.
                write_json(path, ledger_json(account))
                write_json(source, ledger_json(adopted, moved_to=path.stem))

    def _holder_path(self, holder: str) -> Path:
        return self._folder / f"{holder}.held"

    def _is_held(self, holder: str) -> bool:
        if not holder.isalnum():
            raise damaged_ledger(self.path)
        path = self._holder_path(holder)
        try:
            if path.exists():
                with FileLock(path, blocking=False):
                    pass
                path.unlink(missing_ok=True)
        except OSError:  # Locked, or out of this user's reach: either way it counts.
            return True
        return False
