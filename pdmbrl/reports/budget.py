"""What a sampled Gaussian mechanism costs, or the noise that it needs."""

from dataclasses import dataclass

from pdmbrl.common.errors import UserError
from pdmbrl.config.budget import BudgetConfig
from pdmbrl.privacy.accounting import calibrate_noise, epsilon_spent, gaussian_event


@dataclass(frozen=True)
class BudgetResult:
    """What `budget` found: a noise multiplier, and the epsilon that it costs."""

    epsilon: float
    noise_multiplier: float


def budget(config: BudgetConfig) -> BudgetResult:
    """Epsilon for a noise multiplier, or the noise multiplier for an epsilon and what it then costs.

    Raises:
        UserError: if no noise reaches that epsilon, or the settings are past what the accountant can compute.
    """
    BudgetConfig.require(config)
    try:
        return _account(config)
    except UserError:
        raise
    except (ArithmeticError, ValueError) as error:
        raise UserError(
            "These settings are too extreme to account for in floating point. Bring sampling_rate, and "
            "epsilon or noise_multiplier, closer to 1."
        ) from error


def _account(config: BudgetConfig) -> BudgetResult:
    multiplier = config.noise_multiplier
    if multiplier is None:
        assert config.epsilon is not None
        multiplier = calibrate_noise(
            config.epsilon, config.delta, config.sampling_rate, config.rounds, config.accountant
        )
    event = gaussian_event(multiplier, config.sampling_rate, config.rounds)
    return BudgetResult(epsilon_spent([event], config.delta, config.accountant), multiplier)
