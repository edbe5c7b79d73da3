"""A ledger as JSON. Whatever is read is checked, so that damage never passes for a smaller total."""

import math
import re
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from pdmbrl.common.errors import UserError
from pdmbrl.privacy.events import Event
from pdmbrl.privacy.guarantee import Guarantee
from pdmbrl.privacy.ledger_account import Account, Entry
from pdmbrl.runs.files import read_versioned

FORMAT_VERSION = 1
MOST_BYTES = 64 * 2**20

_ACCOUNT = TypeAdapter(Account)


def read_ledger_file(path: Path) -> tuple[Account, str | None]:
    """The account, and the fingerprint of the ledger that it was joined with, if any."""
    try:
        size = path.stat().st_size
    except (FileNotFoundError, NotADirectoryError):
        return Account(), None
    except OSError as error:
        raise UserError(f"Cannot read the ledger {path}: {error.strerror}. Check its rights.") from error
    if size > MOST_BYTES:
        raise UserError(
            f"The ledger {path} is larger than {MOST_BYTES >> 20} MiB, the most that pdmbrl reads. "
            "If it is damaged, restore it from a backup."
        )
    try:
        stored = read_versioned(path, FORMAT_VERSION)
        account = _ACCOUNT.validate_python(
            {
                "entries": {name: {"dataset": path.stem} | run for name, run in stored["runs"].items()},
                "regroupings": stored.get("regroupings", ()),
                **{key: stored[key] for key in ("cap", "delta")},
            }
        )
        _check_numbers(account, stored)
        if (moved_to := stored.get("moved_to")) is not None and not is_fingerprint(moved_to):
            raise ValueError("it leads to no ledger")
        return account, moved_to
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise damaged_ledger(path) from error


def is_fingerprint(name: str) -> bool:
    return re.fullmatch(r"\w{1,128}", name) is not None


def damaged_ledger(path: Path) -> UserError:
    return UserError(f"The ledger {path} is damaged. Restore it from a backup.")


def ledger_json(account: Account, moved_to: str | None = None) -> dict[str, Any]:
    runs = {run_id: _entry_json(entry) for run_id, entry in account.entries.items()}
    stored: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "cap": account.cap,
        "delta": account.delta,
        "runs": runs,
    }
    stored |= {"regroupings": sorted(account.regroupings)} if account.regroupings else {}
    return stored | ({"moved_to": moved_to} if moved_to else {})


def _entry_json(entry: Entry) -> dict[str, Any]:
    return vars(entry) | {"guarantee": entry.guarantee.to_json()}


def _check_numbers(account: Account, stored: dict[str, Any]) -> None:
    guarantees = [entry.guarantee for entry in account.entries.values()]
    whole = all({"events", "reasons"} <= run["guarantee"].keys() for run in stored["runs"].values())
    if not (whole and account.cap > 0 and 0 <= (account.delta or 0) < 1 and all(map(_is_sound, guarantees))):
        raise ValueError("a field is missing, or a number is out of its range")


def _is_sound(guarantee: Guarantee) -> bool:
    deltas = (
        guarantee.delta,
        *(guarantee.details.get(key, 0.0) for key in ("threshold_delta", "name_chance")),
    )
    if not (guarantee.epsilon > 0 and all(0 <= delta < 1 for delta in deltas)):
        return False
    return guarantee.epsilon == math.inf or (bool(guarantee.events) and all(map(_has_cost, guarantee.events)))


def _has_cost(event: Event) -> bool:
    if (cost := event.epsilon if event.epsilon is not None else event.rho) is not None:
        return 0 <= cost < math.inf
    rate, rounds = event.sampling_rate or 0, event.rounds or 0
    accountable = rate == 1 or event.neighbouring == "add_or_remove"
    return (
        1e-30 < (event.noise_multiplier or 0) < 1e30 and 0 < rate <= 1 and 0 < rounds < 2**63 and accountable
    )
