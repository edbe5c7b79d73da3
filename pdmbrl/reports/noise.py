"""What a sampled Gaussian mechanism costs, or the noise that it needs."""

from dataclasses import dataclass

from pdmbrl.config.budget import BudgetConfig
from pdmbrl.privacy.accounting import calibrate_noise, epsilon_spent, gaussian_event


@dataclass(frozen=True)
class BudgetResult:
    epsilon: float
    noise_multiplier: float


def budget(config: BudgetConfig) -> BudgetResult:
    """Epsilon for a noise multiplier, or the noise multiplier for an epsilon and what it then costs."""
    BudgetConfig.require(config)
    multiplier = config.noise_multiplier
    if multiplier is None:
        assert config.epsilon is not None
        multiplier = calibrate_noise(
            config.epsilon, config.delta, config.sampling_rate, config.rounds, config.accountant
        )
    event = gaussian_event(multiplier, config.sampling_rate, config.rounds)
    return BudgetResult(epsilon_spent([event], config.delta, config.accountant), multiplier)
