"""`pdmbrl report`: the page on a release, joined with the one figure that needs the ledger."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pdmbrl.common.compute import exact_float32
from pdmbrl.common.cores import shared_cores
from pdmbrl.common.destinations import refuse_inside_release
from pdmbrl.common.errors import UserError
from pdmbrl.config.estimate import ReportConfig
from pdmbrl.loading.releases import load_policy, read_guarantee
from pdmbrl.models.rule_table import RuleTable
from pdmbrl.pipeline.explaining import rules_of
from pdmbrl.pipeline.grouping import in_words
from pdmbrl.pipeline.ledger import ledger_of_run
from pdmbrl.privacy.attacks import accuracy_over_runs
from pdmbrl.reports.found_estimates import find_estimates
from pdmbrl.reports.page.protection import Cost, DatasetTotal
from pdmbrl.reports.page.rendering import render
from pdmbrl.runs.files import write_atomically
from pdmbrl.runs.folder import RunFolder
from pdmbrl.runs.origins import own_origin

_FILE = "report.html"


@dataclass(frozen=True)
class ReportResult:
    """Where `report` wrote its page."""

    out: Path
    releasable: bool
    """False if it shows the ledger, or anything that is not private."""


@shared_cores()
@exact_float32()
def report(config: ReportConfig) -> ReportResult:
    """Write one self-contained HTML page on a run. It reads no data, and costs no epsilon.

    Raises:
        UserError: If the run is damaged or unfinished, or `out` is a file that is no report.
    """
    ReportConfig.require(config)
    folder = RunFolder.open(config.run).whole()
    out = _destination(config.out, folder)
    estimates = find_estimates(folder, config.estimate)
    if estimates:
        schema = load_policy(folder.path).schema
        estimates = [replace(each, judgement=in_words(each.judgement, schema)) for each in estimates]
    total = _dataset_total(own_origin(folder) or folder) if config.ledger else None
    write_atomically(out, render(folder, estimates, total, _rules(folder)).encode())
    guarantees = [read_guarantee(folder), *(estimate.guarantee for estimate in estimates)]
    return ReportResult(out, total is None and all(guarantee.private for guarantee in guarantees))


def _dataset_total(run: RunFolder) -> DatasetTotal:
    account = ledger_of_run(str(run.path)).read()
    total = account.total()
    cost = Cost(total.epsilon, total.delta, total.unit, accuracy_over_runs(account.groups(), total))
    return DatasetTotal(cost, len(account.entries), len(account.non_private()))


def _rules(folder: RunFolder) -> RuleTable | None:
    """None where there is no policy, or no model in which to watch it."""
    with suppress(UserError):
        return rules_of(folder)
    return None


def _destination(named: str | Path | None, folder: RunFolder) -> Path:
    out = (
        Path(named).expanduser()
        if named
        else Path(_FILE)
        if folder.path == folder.release
        else folder.path / _FILE
    )
    out = out / _FILE if out.is_dir() else out
    refuse_inside_release(out)
    if out.exists() and out.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"{out} exists and is no HTML file, so it is not overwritten. Choose another `out`.")
    return out
