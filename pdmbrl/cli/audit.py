"""`pdmbrl audit`"""

from dataclasses import asdict

from pdmbrl.cli.command import Command, Outcome
from pdmbrl.config.audit import AuditConfig


def run(config: AuditConfig) -> Outcome:
    from pdmbrl.auditing.report import NOT_RELEASABLE, audit

    result = audit(config)
    lines = [
        f"Claimed: epsilon = {result.epsilon_claimed:.3g}. Found: epsilon is at least "
        f"{result.epsilon_lower_bound:.3g}, with {result.confidence:.0%} confidence ({result.correct} of "
        f"{result.guesses} guesses about {result.canaries:,} canaries were right).",
        *result.findings,
        "THE CLAIM IS CONTRADICTED. Repeat the audit, and if this stands, release nothing."
        if result.violated
        else "That is consistent with the claim. An audit can expose a fault, but not rule one out.",
    ]
    for reason in dict.fromkeys(result.not_run.values()):
        names = ", ".join(name for name, own in result.not_run.items() if own == reason)
        lines.append(f"Not run ({reason}): {names}.")
    if auc := result.membership_auc:
        lines.append(
            f"Membership inference reaches an AUC of {auc['private']:.3f}, and {auc['non_private']:.3f} "
            f"without noise (0.5 is guessing). The curves are in {result.out / 'roc.png'}."
        )
    return Outcome(asdict(result), "\n".join([*lines, f"The report is in {result.out}. {NOT_RELEASABLE}"]))


COMMAND = Command(
    AuditConfig,
    run,
    examples=("", "dataset=logs.hdf5 privacy.epsilon=8 membership=false", "preference_method=user_adaptive"),
)
