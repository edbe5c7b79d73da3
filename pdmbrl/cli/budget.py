"""`pdmbrl budget`"""

from dataclasses import asdict

from pdmbrl.cli.command import Command, Outcome
from pdmbrl.config.budget import BudgetConfig


def run(config: BudgetConfig) -> Outcome:
    from pdmbrl.reports.budget import budget

    result = budget(config)
    return Outcome(
        asdict(config) | asdict(result),
        f"A noise multiplier of {result.noise_multiplier:.4g}, over {config.rounds:,} rounds at a sampling "
        f"rate of {config.sampling_rate:g}, costs epsilon = {result.epsilon:.4g} at delta = {config.delta:g} "
        f"({config.accountant.upper()} accountant).",
    )


COMMAND = Command(
    BudgetConfig,
    run,
    examples=(
        "sampling_rate=0.001 rounds=7000 noise_multiplier=0.52",
        "sampling_rate=0.25 rounds=1000 epsilon=1",
    ),
)
