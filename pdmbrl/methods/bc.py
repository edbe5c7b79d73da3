"""Private behaviour cloning: the prior alone, on the whole budget."""

from pdmbrl.config.recipe import WorldRecipe
from pdmbrl.methods import shared
from pdmbrl.methods.method import Method
from pdmbrl.methods.problem import Cohort, Problem


class Cloning(Method):
    name = "bc"
    learns_dynamics = False
    takes = ("prior.*", "privacy.epsilon")
    ignores = ("public.*", "model.*", "start.*", "policy.*", "policy.anchor", "task_size", "reward_formula")

    def world_recipe(self, problem: Problem, cohort: Cohort) -> WorldRecipe:
        return WorldRecipe(
            statistics_share=shared.statistics_share(problem, cohort),
            whitening_share=shared.WHITENING_SHARE,
            model=None,
            prior=shared.grown_clone(problem, cohort, shared.NETWORKS_SHARE),
        )


METHOD = Cloning()
