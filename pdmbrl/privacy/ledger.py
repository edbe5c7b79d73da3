"""A durable record of what every run spent on one dataset, with an optional cap."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

import dp_accounting
from filelock import FileLock

from pdmbrl.common.errors import UserError
from pdmbrl.common.folders import home
from pdmbrl.privacy.accounting import check_target
from pdmbrl.privacy.budget import COUNT_SHARE
from pdmbrl.privacy.events import ADD_OR_REMOVE, REPLACE, Event
from pdmbrl.privacy.guarantee import Guarantee
from pdmbrl.privacy.ledger_total import Total, compose_runs
from pdmbrl.runs.files import explained_write_errors, read_versioned, write_json

FORMAT_VERSION = 1
DEFAULT_DELTA = 1e-5


@dataclass(frozen=True)
class Entry:
    label: str
    started: str
    guarantee: Guarantee
    recorded: bool
    """False while the run has only reserved its budget. Its events are then a stand-in."""
    partitions: dict[str, str] = field(default_factory=dict)
    """For each unit, a digest of how the run grouped the records into such units."""


@dataclass
class Account:
    """One dataset's ledger, as it stands on disk."""

    entries: dict[str, Entry] = field(default_factory=dict)
    cap: float = math.inf
    delta: float | None = None
    """The delta at which totals are stated: the first run's, unless a cap came with its own."""

    def total(self) -> Total:
        """Composed over every run with a finite epsilon. Runs without noise are outside any total."""
        counted = [entry for entry in self.entries.values() if entry.guarantee.epsilon < math.inf]
        total = compose_runs([entry.guarantee for entry in counted], self.delta or DEFAULT_DELTA)
        # Users by driver and users by car share a name, but a total over both holds for neither.
        groupings = {entry.partitions[total.unit] for entry in counted if total.unit in entry.partitions}
        return total if len(groupings) < 2 else replace(total, epsilon=math.inf, unit=None)

    def non_private(self) -> list[Entry]:
        return [entry for entry in self.entries.values() if not entry.guarantee.private]


class Ledger:
    """The ledger of the dataset with this fingerprint. Any number of processes may use it at once."""

    def __init__(self, fingerprint: str) -> None:
        self.path = home() / "ledger" / f"{fingerprint}.json"

    @classmethod
    def of_run(cls, run_id: str) -> "Ledger | None":
        """The ledger that the run was charged to."""
        ledgers = (cls(path.stem) for path in (home() / "ledger").glob("*.json"))
        return next(
            (ledger for ledger in ledgers if f'"{run_id}"'.encode() in ledger.path.read_bytes()), None
        )

    def read(self) -> Account:
        if not self.path.exists():
            return Account()
        stored = read_versioned(self.path, FORMAT_VERSION)
        try:
            entries = {
                run_id: Entry(
                    run["label"],
                    run["started"],
                    Guarantee.from_json(run["guarantee"]),
                    run["recorded"],
                    run.get("partitions", {}),
                )
                for run_id, run in stored["runs"].items()
            }
            return Account(entries, float(stored["cap"]), stored["delta"])
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise UserError(f"The ledger {self.path} is damaged. Restore it from a backup.") from error

    def reserve(
        self,
        run_id: str,
        label: str,
        epsilon: float,
        delta: float,
        unit: str,
        partitions: Mapping[str, str] | None = None,
    ) -> None:
        """Claim budget before a run starts, or refuse the run if it would pass the cap.

        `epsilon` is infinite for a run without noise, and `delta` is 0 for a pure one.
        """
        with self._editing() as account:
            if run_id not in account.entries:
                account.entries[run_id] = Entry(
                    label,
                    _now(),
                    _stand_in(epsilon, delta, unit),
                    recorded=False,
                    partitions=dict(partitions or {}),
                )
                account.delta = account.delta or delta or None
                if refusal := _refusal(account, run_id):
                    raise refusal

    def withdraw(self, run_id: str) -> None:
        """Return the reservation of a run that will not start. What is recorded stays."""
        with self._editing() as account:
            if run_id in account.entries and not account.entries[run_id].recorded:
                del account.entries[run_id]

    def record(self, run_id: str, guarantee: Guarantee) -> None:
        """Replace a reservation by the run's real events. Call it before anything of the run is seen.

        The cap is checked again, since the real events may compose worse than the stand-in did.
        """
        guarantee = replace(guarantee, reward=None)  # Labels are charged to their own dataset.
        refusal = None
        with self._editing() as account:
            earlier = account.entries.get(run_id) or Entry(run_id, _now(), guarantee, recorded=False)
            spent = earlier.guarantee.events if earlier.recorded else ()
            if any(event not in guarantee.events for event in spent):
                raise UserError(
                    f"The ledger holds other mechanisms for the run {earlier.label}: a copy of its folder "
                    "has been run too. Start a new run with another `out`."
                )
            account.entries[run_id] = replace(earlier, guarantee=guarantee, recorded=True)
            account.delta = account.delta or guarantee.delta or None
            is_new = not earlier.recorded or spent != guarantee.events
            if is_new and (refusal := _refusal(account, run_id)):
                if earlier.recorded:
                    raise refusal
                del account.entries[run_id]  # It has released nothing, so its reservation is returned.
        if refusal:
            raise refusal

    def set_cap(self, epsilon: float, delta: float | None = None) -> None:
        """Refuse every later run that would take the total past `epsilon`. Infinity lifts the cap."""
        check_target(epsilon, DEFAULT_DELTA if delta is None else delta)
        with self._editing() as account:
            account.cap, account.delta = epsilon, delta or account.delta

    @contextmanager
    def _editing(self) -> Iterator[Account]:
        """The account under a lock. It is written back unless the block raises."""
        with explained_write_errors(self.path):
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with FileLock(self.path.with_suffix(".lock")):
                account = self.read()
                yield account
                runs = {
                    run_id: vars(entry) | {"guarantee": entry.guarantee.to_json()}
                    for run_id, entry in account.entries.items()
                }
                stored = {"format_version": FORMAT_VERSION, "cap": account.cap, "delta": account.delta}
                write_json(self.path, stored | {"runs": runs})


def _refusal(account: Account, run_id: str) -> UserError | None:
    if account.cap == math.inf:
        return None
    remedy = "raise the cap with `pdmbrl ledger cap=...` on this dataset"
    if account.entries[run_id].guarantee.epsilon == math.inf:
        return UserError(
            f"This dataset has a cap of epsilon = {account.cap:g}, and this run adds no noise to it, so it "
            f"would pass any cap. Use a private method with a finite epsilon, or {remedy}."
        )
    if (total := account.total().epsilon) == math.inf:
        return UserError(
            f"This dataset has a cap of epsilon = {account.cap:g}, but with this run its runs would group "
            "the records into units in different ways, so that no total holds. Give the same columns.user, "
            "columns.episode_length and env as the earlier runs, or lift the cap with cap=inf."
        )
    if total > account.cap:
        return UserError(
            f"This run would take the dataset's total to epsilon = {total:.4g}, past its cap of "
            f"{account.cap:g}. Ask for a smaller epsilon, reuse a model with `from`, or {remedy}."
        )
    return None


def _stand_in(epsilon: float, delta: float, unit: str) -> Guarantee:
    """Events that cost (`epsilon`, `delta`), shaped like a typical run's: a count and one Gaussian."""
    if epsilon == math.inf:
        return Guarantee(epsilon, delta, unit).voided("it adds no noise")
    neighbouring = REPLACE if "label" in unit else ADD_OR_REMOVE
    pure = COUNT_SHARE * epsilon if delta else epsilon
    events = [Event("reserved", "laplace", unit, neighbouring, epsilon=pure)]
    if delta:
        sigma = float(dp_accounting.get_sigma_gaussian(epsilon - pure, delta))
        events.append(Event("reserved", "gaussian", unit, neighbouring, sigma, 1.0, 1))
    return Guarantee(epsilon, delta, unit, events=tuple(events))


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
