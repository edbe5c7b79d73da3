"""The settings, tasks and data for which each method's recipe is pinned."""

from dataclasses import asdict, dataclass, replace
from itertools import product
from typing import Any

from pdmbrl import ModelConfig, PolicyConfig, PriorConfig, TrainConfig, TrainPrivacyConfig


@dataclass(frozen=True)
class Task:
    observation_dim: int
    action_dim: int
    has_env: bool
    knows_termination: bool
    may_terminate: bool
    horizon: int | None


ESTIMATED_HORIZON = 400


def resolved_recipe(
    config: TrainConfig, task: Task, count: float, random_behaviour: bool, model_error: float
) -> dict[str, Any]:
    """The recipe, laid out as in release/config.json. It is that of the first edition."""
    from pdmbrl.methods import method_named, recipes
    from pdmbrl.methods.problem import Cohort, Problem

    method, problem = method_named(config.method, edition=1), Problem(has_reward=True, **asdict(task))
    cohort = Cohort(count, config.privacy.epsilon, config.privacy.noise_multiplier)
    recipe = asdict(recipes.world_recipe(method, problem, cohort, config.model, config.prior))
    if config.method == "mopo":
        recipe["model"] = asdict(method.ensemble_recipe(problem, config.model))
    appraised = replace(
        problem,
        horizon=task.horizon or ESTIMATED_HORIZON,
        random_behaviour=random_behaviour,
        model_error=model_error,
    )
    policy = (
        None if config.method == "bc" else asdict(recipes.policy_recipe(method, appraised, config.policy))
    )
    return recipe | {"policy": policy}


CONFIGS = {
    **{method: TrainConfig(method=method) for method in ("private", "primorl", "bc", "mopo")},
    "primorl_given_noise": TrainConfig(method="primorl", privacy=TrainPrivacyConfig(noise_multiplier=0.5)),
    "private_sac": TrainConfig(policy=PolicyConfig(algorithm="sac")),
    "private_ppo": TrainConfig(policy=PolicyConfig(algorithm="ppo")),
    "private_other_optimisers": TrainConfig(
        model=ModelConfig(local_epochs=2), prior=PriorConfig(optimiser="sgd")
    ),
    "primorl_natural": TrainConfig(method="primorl", model=ModelConfig(optimiser="natural")),
}
# 10 dimensions are the most that count as small, and 300 steps the most that count as short.
TASKS = {
    f"{size}_{kind}": Task(*dimensions, *facts)
    for size, dimensions in {"small": (8, 2), "large": (8, 3)}.items()
    for kind, facts in {
        "endless_short": (True, True, False, 300),
        "endless_long": (True, True, False, 1000),
        "terminating": (True, True, True, 1000),
        "unknown_rule": (True, False, True, 301),
        "no_env": (False, False, True, None),
    }.items()
}
COUNTS_AND_EPSILONS = list(product((90.0, 1003.7, 30_000.0), (0.5, 1.0, 8.0)))
APPRAISALS = [(False, 0.05), (False, 0.3), (False, 0.9), (True, 0.3)]


def recipe_at(name: str, task: str, spending: int, appraisal: int) -> dict[str, Any]:
    config, (count, epsilon) = CONFIGS[name], COUNTS_AND_EPSILONS[spending]
    if config.privacy.noise_multiplier is None:
        config = replace(config, privacy=TrainPrivacyConfig(epsilon=epsilon))
    return resolved_recipe(config, TASKS[task], count, *APPRAISALS[appraisal])
