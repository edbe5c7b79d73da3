"""What a sampled Gaussian mechanism costs, or the noise that it needs."""

import math
from dataclasses import dataclass

from pdmbrl.common.errors import UserError
from pdmbrl.config.budget import BudgetConfig
from pdmbrl.privacy.accounting import calibrate_noise, check_target, epsilon_spent, gaussian_event


@dataclass(frozen=True)
class BudgetResult:
    epsilon: float
    noise_multiplier: float


def budget(config: BudgetConfig) -> BudgetResult:
    """Epsilon for a noise multiplier, or the noise multiplier for an epsilon and what it then costs."""
    _check(config)
    multiplier = config.noise_multiplier
    if multiplier is None:
        assert config.epsilon is not None
        multiplier = calibrate_noise(
            config.epsilon, config.delta, config.sampling_rate, config.rounds, config.accountant
        )
    event = gaussian_event(multiplier, config.sampling_rate, config.rounds)
    return BudgetResult(epsilon_spent([event], config.delta, config.accountant), multiplier)


def _check(config: BudgetConfig) -> None:
    if (config.epsilon is None) == (config.noise_multiplier is None):
        raise UserError("Give one of `noise_multiplier` and `epsilon`, and the other is computed from it.")
    check_target(1.0 if config.epsilon is None else config.epsilon, config.delta, config.accountant)
    if not 0 < config.sampling_rate <= 1:
        raise UserError(f"sampling_rate must be above 0 and at most 1, but is {config.sampling_rate}.")
    if config.rounds < 1:
        raise UserError(f"rounds must be at least 1, but is {config.rounds}.")
    if config.noise_multiplier is not None and not 0 <= config.noise_multiplier < math.inf:
        raise UserError(f"noise_multiplier must be finite and 0 or more, but is {config.noise_multiplier}.")
