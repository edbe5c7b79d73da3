"""MOBILE (Sun et al., 2023), which is NOT private: MOPO's ensemble, with a penalty on values' spread."""

from dataclasses import replace

from pdmbrl.config.recipe import PolicyRecipe
from pdmbrl.methods import baselines, mopo
from pdmbrl.methods.facts import TaskFacts


def policy(task: TaskFacts) -> PolicyRecipe:
    if baselines.is_small(task) or not task.may_terminate:
        return replace(mopo.policy(task), penalty="value", penalty_weight=0.5)
    # A fall is set in motion a hundred steps before it happens, which the usual discount hardly sees.
    return mopo.sac(task, rollouts=250, rollout_steps=25)(
        updates=200_000,
        hidden=(128, 128),
        discount=0.997,
        rollout_length=300,
        return_steps=6,
        penalty="value",
    )


METHOD = replace(mopo.METHOD, name="mobile", policy=policy)
