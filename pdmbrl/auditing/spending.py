"""What has been spent on a dataset, found by its content."""

from pdmbrl.common.errors import UserError
from pdmbrl.common.folders import home
from pdmbrl.config.ledger import LedgerConfig
from pdmbrl.config.reward import RewardConfig
from pdmbrl.data.preferences import pairs
from pdmbrl.data.preferences.load import load_preferences
from pdmbrl.data.trajectories.fingerprint import fingerprint
from pdmbrl.data.trajectories.load import load_trajectories
from pdmbrl.privacy.ledger import Account, Ledger
from pdmbrl.runs.folder import RunFolder


def ledger_account(config: LedgerConfig) -> Account:
    """The dataset's ledger, after setting its cap if `config` gives one."""
    ledger = _of_run(config.run) if config.run is not None else Ledger(_fingerprint(config))
    if config.cap is not None:
        ledger.set_cap(config.cap, config.delta)
    return ledger.read()


def _of_run(run: str) -> Ledger:
    if (ledger := Ledger.of_run(RunFolder.open(run).run_id)) is None:
        raise UserError(
            f"No ledger in {home()} holds {run}: it reused another run's model, or ran with another "
            "PDMBRL_HOME. Name its data with `dataset`."
        )
    return ledger


def _fingerprint(config: LedgerConfig) -> str:
    try:
        return fingerprint(
            load_trajectories(
                config.dataset,
                config.columns,
                env=config.env,
                encoding=config.encoding,
                date_format=config.date_format,
            )
        )
    except UserError as not_trajectories:
        try:
            preferences = load_preferences(
                RewardConfig(preferences=config.dataset, columns=config.columns, encoding=config.encoding)
            )
        except UserError:
            raise not_trajectories from None
    return pairs.fingerprint(preferences)
