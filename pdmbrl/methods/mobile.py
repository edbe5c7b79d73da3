"""MOBILE (Sun et al., 2023), which is NOT private: MOPO's ensemble, with a penalty on values' spread."""

from dataclasses import replace

from pdmbrl.config.recipe import PolicyRecipe
from pdmbrl.methods.mopo import Mopo
from pdmbrl.methods.problem import Problem


class Mobile(Mopo):
    name = "mobile"

    def policy_recipe(self, problem: Problem, algorithm: str | None) -> PolicyRecipe:
        # As published for the medium sets: 0.5 for HalfCheetah, and 1 to 1.5 where a fall is possible.
        weight = 1.5 if problem.may_terminate else 0.5
        return replace(super().policy_recipe(problem, algorithm), penalty="value", penalty_weight=weight)


METHOD = Mobile()
