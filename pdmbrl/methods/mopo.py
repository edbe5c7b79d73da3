"""MOPO (Yu et al., 2020), which is NOT private. It reads the raw data wherever the original does."""

import math
from dataclasses import replace

from pdmbrl.config.recipe import ExactRecipe, PolicyRecipe, WorldRecipe
from pdmbrl.config.train import ModelConfig, TrainPrivacyConfig
from pdmbrl.methods import shared
from pdmbrl.methods.logged import logged_experience
from pdmbrl.methods.method import Method, check_dynamics_size
from pdmbrl.methods.problem import Cohort, Problem
from pdmbrl.methods.recipes import chosen

_PUBLISHED_SAC = PolicyRecipe(
    updates=3_000_000,
    penalty="sigma",
    penalty_weight=0.5,
    penalty_units="task",
    sampling="member",
    rollout_length=5,
    rollout_steps=5,
    rollouts=2500,
    buffer_size=250_000,
    logged_share=0.05,
)
# The published recipe takes over eight hours on a core. These learn more in each minute.
FASTER_SAC = replace(
    _PUBLISHED_SAC,
    updates=200_000,
    hidden=(128, 128),
    actor_learning_rate=5e-4,
    critic_learning_rate=1e-3,
    target_rate=0.01,
    rollouts=250,
)
_RUNNING_SAC = replace(
    FASTER_SAC,
    # Long rollouts let the policy reach speeds that the data does not show.
    rollout_length=200,
    rollout_steps=20,
    return_steps=4,
    # Over so many steps, a member's full noise keeps it timid, and too little lets it exploit the model.
    sampling="mean",
    model_noise=0.6,
    penalty="pairwise",
    # Against the logs' own uncertainty and spread of reward, so that one weight suits slow and fast logs.
    penalty_units="relative",
    penalty_weight=2.0,
    halt=3.0,
)
# Where a fall is possible, the policy otherwise finds a gait that stays up in the model alone.
_CAUTIOUS_SAC = replace(FASTER_SAC, updates=100_000, rollouts=500, logged_share=0.5, cloning_weight=20.0)


class Mopo(Method):
    name = "mopo"
    private = False
    takes = (
        *(f"model.{key}" for key in ("members", "hidden", "rounds", "batch_size", "learning_rate")),
        *("policy.*", "stage", "reward", "reward_formula", "task_size", *shared.OWN_PARTS),
    )
    ignores = (
        "public.*",
        "start.*",
        "privacy.epsilon",
    )
    learners = ("sac",)
    experience = staticmethod(logged_experience)

    def target_epsilon(self, privacy: TrainPrivacyConfig, model: ModelConfig) -> float:
        return math.inf

    def world_recipe(self, problem: Problem, cohort: Cohort) -> WorldRecipe:
        """MOPO fits its own scalers and ensemble, and takes from DP-FedAvg only what a task may lack."""
        return WorldRecipe(statistics_share=0.0, whitening_share=0.0, model=None, prior=None)

    def default_ensemble(self, problem: Problem) -> ExactRecipe:
        return ExactRecipe(rounds=4_000 if problem.is_small else 25_000)

    def exact_ensemble(self, problem: Problem, model: ModelConfig) -> ExactRecipe:
        return replace(self.default_ensemble(problem), **chosen(model))

    def check_sizes(self, recipe: WorldRecipe, problem: Problem, model: ModelConfig) -> None:
        ensemble = self.exact_ensemble(problem, model)
        check_dynamics_size(problem, ensemble.hidden, ensemble.members, ensemble.batch_size)

    def policy_recipe(self, problem: Problem, algorithm: str | None) -> PolicyRecipe:
        if problem.is_small:
            return quick_sac(problem)
        return _CAUTIOUS_SAC if problem.may_terminate else _RUNNING_SAC


def quick_sac(problem: Problem) -> PolicyRecipe:
    """For a small task, which converges in tens of thousands of updates."""
    recipe = replace(
        _PUBLISHED_SAC,
        updates=shared.sac_from_scratch(problem).updates,
        actor_learning_rate=5e-4,
        critic_learning_rate=1e-3,
        target_rate=0.01,
        return_steps=5,
    )
    if problem.may_terminate:
        # Five steps seldom reach a fall or a flip, so the critics would learn of it too slowly.
        return replace(recipe, rollout_length=100, rollouts=500, rollout_steps=25)
    return recipe


METHOD = Mopo()
