"""MOBILE (Sun et al., 2023), which is NOT private: MOPO's ensemble, with a penalty on values' spread."""

from dataclasses import replace

from pdmbrl.config.recipe import PolicyRecipe
from pdmbrl.methods.mopo import FASTER_SAC, Mopo
from pdmbrl.methods.problem import Problem

# A fall is set in motion a hundred steps before it happens, which the usual discount hardly sees.
_FARSIGHTED_SAC = replace(FASTER_SAC, discount=0.997, rollout_length=300, rollout_steps=25, return_steps=6)


class Mobile(Mopo):
    name = "mobile"

    def policy_recipe(self, problem: Problem, algorithm: str | None) -> PolicyRecipe:
        may_fall = problem.may_terminate and not problem.is_small
        recipe = _FARSIGHTED_SAC if may_fall else super().policy_recipe(problem, algorithm)
        return replace(recipe, penalty="value", penalty_weight=0.5)


METHOD = Mobile()
