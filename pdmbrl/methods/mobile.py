"""MOBILE (Sun et al., 2023), which is NOT private: MOPO's ensemble, with a penalty on values' spread."""

from dataclasses import replace

from pdmbrl.config.recipe import PolicyRecipe
from pdmbrl.methods.mopo import Mopo
from pdmbrl.methods.problem import Problem


class Mobile(Mopo):
    name = "mobile"

    def policy_recipe(self, problem: Problem, algorithm: str | None) -> PolicyRecipe:
        # As published for HalfCheetah. The larger weights for the others go with a shorter foresight.
        return replace(super().policy_recipe(problem, algorithm), penalty="value", penalty_weight=0.5)


METHOD = Mobile()
