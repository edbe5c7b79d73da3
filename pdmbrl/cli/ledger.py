"""`pdmbrl ledger`"""

import math
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from pdmbrl.cli.command import Command, Outcome
from pdmbrl.config.ledger import LedgerConfig

if TYPE_CHECKING:
    from pdmbrl.privacy.ledger import Entry


def run(config: LedgerConfig) -> Outcome:
    from pdmbrl.auditing.spending import ledger_account
    from pdmbrl.reports.statement import rounded_up

    account = ledger_account(config)
    total, exposed = account.total(), account.non_private()
    lines = [_line(entry) for entry in account.entries.values()] or ["No run has used this dataset."]
    if total.epsilon == math.inf:
        lines.append(
            "No total holds: these runs group the records into units in different ways, as with another "
            "columns.user or columns.episode_length."
        )
    elif total.epsilon:
        lines.append(
            f"Total: epsilon = {rounded_up(total.epsilon):g} at delta = {total.delta:g} "
            f"(unit: {total.unit}; neighbours: {total.neighbouring.replace('_', ' ')})."
        )
    if exposed:
        lines.append(
            f"Runs that are NOT private: {len(exposed)}. The total holds only while they stay unpublished."
        )
    lines.append("No cap is set." if account.cap == math.inf else f"Cap: epsilon = {account.cap:g}.")
    fields = {
        "runs": [_fields(entry) for entry in account.entries.values()],
        "non_private_runs": [_fields(entry) for entry in exposed],
        "cap": None if account.cap == math.inf else account.cap,
    }
    return Outcome(asdict(total) | fields, "\n".join(lines))


def _fields(entry: "Entry") -> dict[str, Any]:
    stated = {
        key: getattr(entry.guarantee, key) for key in ("epsilon", "delta", "unit", "private", "reasons")
    }
    return {"label": entry.label, "started": entry.started, "reserved_only": not entry.recorded, **stated}


def _line(entry: "Entry") -> str:
    guarantee = entry.guarantee
    remarks = [f"NOT private: {reason}" for reason in guarantee.reasons] + ["reserved"] * (not entry.recorded)
    remark = f" ({'; '.join(remarks)})" if remarks else ""
    return f"{entry.started}  epsilon = {guarantee.epsilon:<6.3g} {guarantee.unit:<11} {entry.label}{remark}"


COMMAND = Command(LedgerConfig, run, examples=("dataset=logs.hdf5", "dataset=logs.hdf5 cap=10", "run=runs/1"))
