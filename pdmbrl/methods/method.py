"""What a method is: its recipes, its stages and the keys that it takes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar

from pdmbrl.config.recipe import ExactRecipe, PolicyRecipe, WorldRecipe
from pdmbrl.config.sizes import check_network
from pdmbrl.config.train import ModelConfig, TrainPrivacyConfig
from pdmbrl.methods.problem import Cohort, Problem

if TYPE_CHECKING:  # `inspect` asks for recipes, and does not wait for torch.
    from pdmbrl.models.world import Simulator
    from pdmbrl.policy.rewards import RewardScale
    from pdmbrl.policy.training import LoggedExperience
    from pdmbrl.stages.shared.records import Records


class Method(ABC):
    """The defaults describe a private method that fits dynamics by DP-FedAvg, and learns a policy in them."""

    name: ClassVar[str]
    private: ClassVar[bool] = True
    """If not, it adds no noise, and its policy stage reads the data too."""
    learns_dynamics: ClassVar[bool] = True
    """If not, the behaviour prior is its policy."""
    measures_error: ClassVar[bool] = False
    """Whether its policy's recipe follows a measured error of the world model."""
    takes: ClassVar[tuple[str, ...]]
    """Patterns of the keys and arguments that it uses, among those that not every method does."""
    ignores: ClassVar[tuple[str, ...]] = ()
    """Others that only earn a warning, so that one sweep can cover several methods. The rest are refused."""
    learners: ClassVar[tuple[str, ...] | None] = None
    """The values of policy.algorithm that suit it, if not all do."""

    edition: int | None = None
    """Of its recipes, where that is an earlier one."""

    @abstractmethod
    def world_recipe(self, problem: Problem, cohort: Cohort) -> WorldRecipe:
        """The networks that DP-FedAvg trains, and their shares of the budget."""

    def policy_recipe(self, problem: Problem, algorithm: str | None) -> PolicyRecipe:
        """For the learner `algorithm`, or for the method's own choice."""
        raise NotImplementedError(f"method={self.name} learns no policy in a model")

    def model_can_help(self, problem: Problem) -> bool:
        """Whether to learn in the released model at all. If not, the behaviour prior is the policy."""
        return True

    def measures_effects(self, problem: Problem) -> bool:
        """Whether to count what each discrete action gains, so that a policy can go by that evidence."""
        return False

    def target_epsilon(self, privacy: TrainPrivacyConfig, model: ModelConfig) -> float:
        """The most that a run may spend, known before it reads a record."""
        return privacy.epsilon

    def check_sizes(self, recipe: WorldRecipe, problem: Problem, model: ModelConfig) -> None:
        """Refuse networks that are past the limits, now that the task's dimensions are known."""
        if part := recipe.model:
            networks = part.members * part.snapshots * max(1, 2 * part.draws)
            check_dynamics_size(problem, part.hidden, networks, part.batch_size)
        if part := recipe.prior:
            widths = (problem.columns.state_width, *part.hidden, problem.columns.choice_dim)
            check_network("prior.hidden and prior.batch_size", widths, rows=part.batch_size)

    def exact_ensemble(self, problem: Problem, model: ModelConfig) -> ExactRecipe | None:
        """Of a method that fits its dynamics without noise."""
        return None

    def experience(
        self, world: Simulator, records: Records, reward: RewardScale, discount: float
    ) -> LoggedExperience:
        """What the policy stage takes from the data. Only a method that is not private is asked."""
        raise NotImplementedError(f"method={self.name} is private, so its policy never sees a record")


def check_dynamics_size(problem: Problem, hidden: tuple[int, ...], networks: int, rows: int) -> None:
    inputs, outputs = problem.dynamics_sizes
    widths = (inputs, *hidden, outputs)
    check_network("model.hidden, model.members, model.snapshots and model.batch_size", widths, networks, rows)
