"""MOPO (Yu et al., 2020), which is NOT private. It reads the raw data wherever the original does."""

import math
from functools import partial

from pdmbrl.config.recipe import ExactRecipe, PolicyRecipe
from pdmbrl.methods import baselines, formulas, shared
from pdmbrl.methods.facts import NoisedCount, TaskFacts
from pdmbrl.methods.method import OWN_PARTS, Method
from pdmbrl.stages.exact_dynamics import ExactDynamics
from pdmbrl.stages.scales import Scales
from pdmbrl.stages.stage import Stage


def stages(task: TaskFacts, count: NoisedCount) -> list[Stage | None]:
    """MOPO fits its own scalers and ensemble, and takes from DP-FedAvg only what a task may lack."""
    ensemble = ExactRecipe(
        members=7,
        hidden=(200, 200, 200, 200),
        batch_size=256,
        learning_rate=2e-3,
        rounds=4_000 if baselines.is_small(task) else 25_000,
        patience=5,
    )
    return [
        shared.columns(task),
        baselines.lengths(task),
        Scales(share=0.0, with_targets=True, exact=True),
        shared.category_codes(task),
        shared.start(task, count),
        shared.ending(task, count),
        ExactDynamics(ensemble, task.may_be_stochastic),
    ]


def sac(task: TaskFacts, rollouts: int, rollout_steps: int) -> "partial[PolicyRecipe]":
    """The published SAC, which takes over eight hours on a core, at rates that learn more in each minute."""
    return partial(
        PolicyRecipe,
        actor_learning_rate=5e-4,
        critic_learning_rate=1e-3,
        target_rate=0.01,
        penalty="sigma",
        penalty_weight=0.5,
        penalty_units="task",
        sampling="member",
        logged_share=0.05,
        rollouts=formulas.rollouts(rollouts, rollout_steps, task),
        rollout_steps=rollout_steps,
        buffer_size=formulas.buffer_size(250_000, task),
    )


def policy(task: TaskFacts) -> PolicyRecipe:
    if baselines.is_small(task):
        # Five steps seldom reach a fall or a flip, so the critics would learn of it too slowly.
        length, rollouts, steps = (100, 500, 25) if task.may_terminate else (5, 2500, 5)
        return sac(task, rollouts, steps)(
            updates=baselines.sac_updates(task), hidden=(256, 256), return_steps=5, rollout_length=length
        )
    if task.may_terminate:
        # Where a fall is possible, the policy otherwise finds a gait that stays up in the model alone.
        return sac(task, rollouts=500, rollout_steps=5)(
            updates=100_000, hidden=(128, 128), rollout_length=5, logged_share=0.5, cloning_weight=20.0
        )
    return sac(task, rollouts=250, rollout_steps=20)(
        updates=200_000,
        hidden=(128, 128),
        # Long rollouts let the policy reach speeds that the data does not show.
        rollout_length=200,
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


_BY_KIND = (
    *("updates", "hidden", "discount", "return_steps", "rollout_length", "rollouts", "rollout_steps", "halt"),
    *(
        "sampling",
        "model_noise",
        "penalty",
        "penalty_units",
        "penalty_weight",
        "logged_share",
        "cloning_weight",
    ),
)
METHOD = Method(
    name="mopo",
    stages=stages,
    policy=policy,
    reasons={
        **shared.REASONS,
        **{f"policy.{name}": "By task_size, and by whether episodes can terminate." for name in _BY_KIND},
        "exact_dynamics.stochastic": shared.REASONS["dynamics.stochastic"],
        "model.rounds": "The most Adam steps, by task_size.",
    },
    takes=(
        *(f"model.{key}" for key in ("members", "hidden", "rounds", "batch_size", "learning_rate")),
        *("policy.*", "stage", "reward", "reward_formula", "task_size", *OWN_PARTS),
    ),
    ignores=("public.*", "start.*", "policy.choice", "privacy.epsilon"),
    learners=("sac",),
    private=False,
    epsilon=lambda _: math.inf,
)
