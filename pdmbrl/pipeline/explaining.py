"""`pdmbrl explain`: a run's policy as rules, and a run whose policy they are."""

from dataclasses import dataclass, replace
from pathlib import Path

from pdmbrl.common.compute import exact_float32
from pdmbrl.common.console import warn
from pdmbrl.common.cores import shared_cores
from pdmbrl.common.destinations import PRIVACY_FILE, refuse_inside_release
from pdmbrl.common.errors import UserError
from pdmbrl.config.explain import ExplainConfig
from pdmbrl.loading.releases import (
    SETTINGS_FILE,
    STATEMENT_FILE,
    load_policy,
    open_release,
    read_guarantee,
    read_training_settings,
)
from pdmbrl.models.limits import limit_settings
from pdmbrl.models.policy import POLICY_FILE, Policy
from pdmbrl.models.release import Release
from pdmbrl.models.rule_table import RULES_FILE, RuleTable, WordedRule
from pdmbrl.nets.modules import ModuleFactory
from pdmbrl.policy.distilling import distilled
from pdmbrl.policy.limits import Limits
from pdmbrl.reports.limits import is_limit_finding, limit_findings, warn_of_limits
from pdmbrl.reports.statement import wrapped
from pdmbrl.runs.folder import WORLD_MODEL_FILE, RunFolder
from pdmbrl.runs.lifecycle import publish
from pdmbrl.runs.origins import started_with
from pdmbrl.tasks.step_functions import StepFunction


@dataclass(frozen=True)
class Explanation:
    """What `explain` found. It may be published wherever the run's release may."""

    rules: tuple[WordedRule, ...]
    """In order. The first that holds decides."""
    notes: tuple[str, ...]
    """The rest of how they act: on blanks, at bounds, and where an action is not allowed."""
    agreement: float
    """The share of steps in which they act as the policy does, on episodes that they were not fitted to."""
    text: str
    """All of that, as it is printed."""
    out: Path | None = None
    """The run whose policy they are."""


@shared_cores()
@exact_float32()
def explain(
    config: ExplainConfig,
    *,
    dynamics: ModuleFactory | None = None,
    termination_fn: StepFunction | None = None,
) -> Explanation:
    """Fit a short table of rules to a run's policy. It reads only the release, and costs no epsilon.

    With `config.out`, the rules become the policy of a new run, which every command takes as it takes any
    other. Of such a run, `explain` shows the rules that it has.

    Args:
        config: The settings, as on the command line.
        dynamics: The one that `train` was given, if any.
        termination_fn: Likewise.

    Raises:
        UserError: If the run has no policy or no world model, or `out` is in use.
    """
    ExplainConfig.require(config)
    source, policy = RunFolder.open(config.run).whole(), load_policy(config.run)
    if config.out is not None:
        refuse_inside_release(Path(config.out).expanduser())
        if RunFolder.is_used(config.out):
            raise UserError(f"{config.out} exists already, and is never overwritten. Choose another `out`.")
    out = None
    if policy.rules is None:
        release = open_release(config.run, config.env, dynamics, None, termination_fn)
        trained, policy = policy, distilled(release, policy, config.rules, config.seed)
        out = None if config.out is None else _published(config, source, release, trained, policy)
    elif config.out is not None or (config.rules, config.seed) != (ExplainConfig.rules, ExplainConfig.seed):
        raise UserError(
            f"The policy of {config.run} is rules already. Give only run= to see them, or give the run that "
            "they imitate to make others."
        )
    if not read_guarantee(source).private:
        warn("This run is not private, and neither are its rules.")
    table = RuleTable.of(policy)
    return Explanation(table.rules, table.notes, table.agreement, table.text(), out)


@exact_float32()
def rules_of(folder: RunFolder) -> RuleTable:
    """The run's own rules, or else those that `explain` gives by default."""
    if (policy := load_policy(folder.path)).rules is not None:
        return RuleTable.of(policy)
    rules = distilled(open_release(folder.path), policy, ExplainConfig.rules, ExplainConfig.seed)
    return replace(RuleTable.of(rules), acts=False)


def _published(
    config: ExplainConfig, source: RunFolder, release: Release, trained: Policy, policy: Policy
) -> Path:
    """Like a run made with `from=`, it leads back to its source, whose data and ledger an estimate needs."""
    table, own = RuleTable.of(policy), read_training_settings(source).limits
    limits = Limits.of(release, {name: each.limit for name, each in own.items()}, config.seed)
    pair = policy.in_model(), trained.in_model()
    findings, forecasts = limits.findings(*pair), limits.forecasts(*pair)
    warn_of_limits(findings)
    files = {
        SETTINGS_FILE: source.read_json(SETTINGS_FILE) | limit_settings(findings, forecasts),
        WORLD_MODEL_FILE: source.read_bytes(WORLD_MODEL_FILE),
        RULES_FILE: f"{table.text()}\n".encode(),
    }
    stated = source.read_bytes(STATEMENT_FILE).decode().replace("\r\n", "\n").rstrip()
    caveat = (
        f"What acts in this release is not the trained policy but the table of rules in {RULES_FILE}, which "
        f"was fitted to imitate it, from the released files alone. {table.summary} What is said above of the "
        "trained policy's return has not been shown for the rules. `pdmbrl estimate` can test them."
    )
    paragraphs = [paragraph for paragraph in stated.split("\n\n") if not is_limit_finding(paragraph)]
    paragraphs.append(wrapped(caveat, *limit_findings(findings, forecasts, of_rules=True)))
    settings = started_with(source) if source.is_own() else {}
    settings |= {"from_run": str(source.path.resolve()), "rules": config.rules}
    folder = RunFolder.create(str(config.out))
    with folder.lock():
        folder.save_checkpoint("explain_run", {}, {"config": settings})
        publish(folder, source.read_json(PRIVACY_FILE), "\n\n".join(paragraphs), files)
        folder.publish_tensors(POLICY_FILE, policy.state_dict(), policy.description())
    return folder.path
