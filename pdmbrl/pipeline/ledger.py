"""`pdmbrl ledger`: what has been spent on a dataset, found by its content."""

import math
from dataclasses import dataclass
from typing import Any

from pdmbrl.common.errors import UserError
from pdmbrl.common.folders import home
from pdmbrl.config.ledger import LedgerConfig
from pdmbrl.config.reward import RewardConfig
from pdmbrl.data.preferences import pairs
from pdmbrl.data.preferences.load import load_preferences
from pdmbrl.data.trajectories.fingerprint import fingerprint
from pdmbrl.data.trajectories.load import DataSource
from pdmbrl.pipeline.reading import read_data
from pdmbrl.privacy.ledger import Ledger
from pdmbrl.privacy.ledger_account import Entry
from pdmbrl.runs.folder import RunFolder


@dataclass(frozen=True)
class LedgerRun:
    """One run in a dataset's ledger."""

    label: str
    """The run's folder, as it was when the run began."""
    started: str
    """The time in UTC, in ISO 8601."""
    reserved_only: bool
    """Whether the run has claimed its budget, but not yet fixed its mechanisms."""
    epsilon: float
    delta: float
    unit: str
    private: bool
    reasons: tuple[str, ...]
    """Why the run is not private, if it is not."""


@dataclass(frozen=True)
class LedgerResult:
    """The guarantee that holds for all of a dataset's runs together, and those runs. Sensitive."""

    epsilon: float
    """0 without runs, and infinite if they group the records into units in different ways."""
    delta: float
    unit: str | None
    """The largest unit that every run protects, if there is one."""
    neighbouring: str
    """`add_or_remove` or `replace`."""
    runs: tuple[LedgerRun, ...]
    non_private_runs: tuple[LedgerRun, ...]
    """The total holds only while these stay unpublished."""
    cap: float | None


def read_ledger(config: LedgerConfig, data: DataSource | None = None) -> LedgerResult:
    """What has been spent on a dataset, after setting its cap if `config` gives one. It costs no epsilon.

    Args:
        config: names the ledger by `dataset`, a file of trajectories or preferences, or by a `run`.
        data: trajectories in memory, in any form that `load_trajectories` takes, in place of either.
            They share their ledger with the same content in a file.

    Raises:
        UserError: if the data cannot be read, no ledger holds the run, or the ledger is damaged.
    """
    LedgerConfig.require(config)
    if data is not None and (config.dataset is not None or config.run is not None):
        raise UserError("`data` names a ledger, and so does `dataset` or `run`. Give one of them.")
    ledger = _of_run(config.run) if config.run is not None else Ledger(_fingerprint(config, data))
    if config.cap is not None:
        ledger.set_cap(config.cap, config.delta)
    account = ledger.read()
    return LedgerResult(
        **vars(account.total()),
        runs=tuple(map(_listed, account.entries.values())),
        non_private_runs=tuple(map(_listed, account.non_private())),
        cap=None if account.cap == math.inf else account.cap,
    )


def _listed(entry: Entry) -> LedgerRun:
    stated = {
        key: getattr(entry.guarantee, key) for key in ("epsilon", "delta", "unit", "private", "reasons")
    }
    return LedgerRun(entry.label, entry.started, not entry.recorded, **stated)


def _of_run(run: str) -> Ledger:
    if (ledger := Ledger.of_run(RunFolder.open(run).run_id)) is None:
        raise UserError(
            f"No ledger in {home()} holds {run}: it reused another run's model, stopped before it spent "
            "anything, or ran with another PDMBRL_HOME. Name its data with `dataset`."
        )
    return ledger


def _fingerprint(config: LedgerConfig, data: DataSource | None) -> str:
    reading: dict[str, Any] = {"encoding": config.encoding, "date_format": config.date_format}
    try:
        return fingerprint(read_data(config, data))
    except UserError as not_trajectories:
        if data is not None:
            raise
        try:
            labels = load_preferences(
                RewardConfig(preferences=config.dataset, columns=config.columns, **reading)
            )
        except UserError:
            raise not_trajectories from None
    return pairs.fingerprint(labels)
