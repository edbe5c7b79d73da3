"""`pdmbrl ledger`"""

import math
from collections.abc import Collection
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from pdmbrl.cli.command import Command, Outcome
from pdmbrl.config.ledger import LedgerConfig

if TYPE_CHECKING:
    from pdmbrl.pipeline.ledger import LedgerRun


def run(config: LedgerConfig) -> Outcome:
    from pdmbrl.pipeline.ledger import read_ledger
    from pdmbrl.reports.statement import rounded_up

    total = read_ledger(config)
    exposed = total.non_private_runs
    lines = [_line(entry) for entry in total.runs] or ["No run has used these people's data."]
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
    lines.append("No cap is set." if total.cap is None else f"Cap: epsilon = {total.cap:g}.")
    return Outcome(asdict(total), "\n".join(lines))


def _line(entry: "LedgerRun") -> str:
    remarks = [f"NOT private: {reason}" for reason in entry.reasons] + ["reserved"] * entry.reserved_only
    remark = f" ({'; '.join(remarks)})" if remarks else ""
    return f"{entry.started}  epsilon = {entry.epsilon:<6.3g} {entry.unit:<11} {entry.label}{remark}"


def from_train_file(settings: dict[str, Any], given: Collection[str], _: bool) -> dict[str, Any]:
    """A `run` on the command line takes the place of the file's `dataset`."""
    return {key: value for key, value in settings.items() if key != "dataset" or "run" not in given}


COMMAND = Command(
    LedgerConfig,
    run,
    examples=("dataset=logs.hdf5", "config=study.yaml cap=10", "run=runs/1"),
    from_train_file=from_train_file,
)
