"""All that a default may depend on. Every value here is public, or has been released with noise."""

from dataclasses import dataclass
from functools import cached_property

from pdmbrl.models.model_error import ModelError
from pdmbrl.models.spaces import dynamics_sizes
from pdmbrl.tasks.schema import Schema

# task_size=auto calls a task small up to this many observation and action values together.
SMALL_TASK_VALUES = 10
# Where nothing says how long an episode is.
USUAL_HORIZON = 1000


@dataclass(frozen=True)
class Problem:
    observation_dim: int
    action_dim: int
    has_reward: bool
    has_env: bool
    knows_termination: bool
    may_terminate: bool
    horizon: int | None
    task_size: str = "auto"
    has_public: bool = False
    """Whether there is a public simulator, or public logs, to pre-train on."""
    can_explore: bool = False
    """Whether there is a public simulator, and the model alone says what a policy earns and when it ends."""
    schema: Schema | None = None
    """Left out, the columns are plain numbers."""
    has_formula: bool = False
    needs_model: bool = False
    """Whether the user's own keys, learner or reward will have the policy learn in the model."""
    # Known once the world model is released. See `models.wandering`.
    random_behaviour: bool = False
    model_error: float = 0.0
    length_ratio: float = 1.0
    slowness: float | None = None
    measured_error: ModelError | None = None
    is_steadied: bool = False
    is_explored: bool = False

    @cached_property
    def columns(self) -> Schema:
        return self.schema or Schema.of_numbers(self.observation_dim, self.action_dim)

    @property
    def is_discrete(self) -> bool:
        """Whether any action is."""
        return bool(self.columns.action_groups)

    @property
    def dynamics_sizes(self) -> tuple[int, int]:
        return dynamics_sizes(self.columns, self.has_reward)

    @property
    def is_small(self) -> bool:
        """Whether data can cover the space well enough for a policy to roam the model without an anchor."""
        if self.task_size == "auto":
            return self.observation_dim + self.action_dim <= SMALL_TASK_VALUES
        return self.task_size == "small"


@dataclass(frozen=True)
class Cohort:
    """The noised `count` of units, and the `epsilon` or the `noise_multiplier` that the user asked for."""

    count: float
    epsilon: float
    noise_multiplier: float | None = None

    @property
    def signal_to_noise(self) -> float:
        """Roughly in proportion to that ratio in a mean over the units."""
        return float(self.count * self.epsilon**0.85)

    def sampling_rate(self, units_per_round: float) -> float:
        """Rounded, so that it says little of the count."""
        rate = units_per_round / self.count
        return min(1.0, float(f"{rate:.1g}" if rate < 0.1 else f"{rate:.2f}"))
