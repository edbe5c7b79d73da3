"""The stage that costs no privacy: from a released world model to a policy."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, cast

from pdmbrl.common.compute import Compute
from pdmbrl.common.errors import UserError
from pdmbrl.config.limits import MAX_ACTIVATIONS
from pdmbrl.config.recipe import PolicyRecipe
from pdmbrl.config.sizes import check_network, check_size
from pdmbrl.config.train import LearnerName, PolicyConfig
from pdmbrl.methods import method_named, recipes
from pdmbrl.methods.keys import warn_of_policy_keys
from pdmbrl.methods.method import Method
from pdmbrl.methods.problem import Problem
from pdmbrl.models.policy import Policy
from pdmbrl.models.release import Release
from pdmbrl.models.reward import RewardModel
from pdmbrl.models.wandering import appraise, length_ratio, slowness
from pdmbrl.policy.learner import LearnerSetup
from pdmbrl.policy.learners import built_in_name, is_built_in, learner_named
from pdmbrl.policy.own_learner import OwnLearner
from pdmbrl.policy.rewards import reward_scale, shun_undefined_steps, with_learned_reward
from pdmbrl.policy.training import train_policy
from pdmbrl.runs.journal import Journal
from pdmbrl.stages.shared.coding import coded
from pdmbrl.stages.shared.records import Records

_OWN_ALGORITHM = "own"


@dataclass(frozen=True)
class PolicyStage:
    method: Method
    problem: Problem
    settings: PolicyConfig
    seed: int
    compute: Compute
    own_learner: OwnLearner | None = None

    def check(self, keys: Collection[str]) -> None:
        """Before any budget is spent: warn of those `keys` that would have no effect, and try the learner."""
        sizes = self.problem.columns.state_width, self.problem.columns.choice_dim
        recipe, values = self._recipe(self.problem), sum(sizes)
        # An actor and up to two critics.
        check_network("policy.hidden and policy.batch_size", (values, *recipe.hidden), 3, recipe.batch_size)
        steps = max(recipe.rollouts * recipe.rollout_steps, self.settings.buffer_size or 0)
        sizing_keys = "policy.buffer_size, policy.rollouts and policy.rollout_steps"
        check_size(2 * values * steps, MAX_ACTIVATIONS, "values of model steps", sizing_keys)
        if self.own_learner is None:
            warn_of_policy_keys(keys, recipe, recipe.algorithm, learner_named(recipe.algorithm).keys)
            return
        generator = self.compute.generator(self.seed)
        self.own_learner.try_out(LearnerSetup(*sizes, recipe, self.compute, self.seed, generator))
        warn_of_policy_keys(keys, recipe, self.own_learner.name, self.own_learner.keys)

    def recipe(
        self, release: Release, own_reward: bool = False, is_explored: bool = False
    ) -> PolicyRecipe | None:
        """With the values that follow from the `release`. None where no policy is to be learned in it.

        A clone would ignore an `own_reward`, so one of those is always learned from.
        """
        world, measured = release.simulator, release.findings.error
        random_behaviour, error = appraise(release)
        problem = replace(
            self.problem,
            horizon=world.horizon,
            schema=world.schema,
            random_behaviour=random_behaviour and not world.schema.action_groups,
            model_error=error,
            measured_error=measured,
            has_formula=world.formula is not None or world.reward_fn is not None,
            slowness=slowness(world),
            length_ratio=length_ratio(release),
            # The explorers went where the run's first reward led.
            is_explored=is_explored and not own_reward,
            is_steadied="steadying" in release.findings,
        )
        is_left_to_method = self.settings == PolicyConfig() and self.own_learner is None and not own_reward
        if measured is None and is_left_to_method and "effects" in release.findings:
            return None
        if measured is None and self.method.measures_error and not problem.is_discrete:
            # The first recipes, which are cautious, go by the error that the model itself expects.
            return replace(self, method=method_named(self.method.name, 1))._recipe(problem)
        return (
            None if is_left_to_method and not self.method.model_can_help(problem) else self._recipe(problem)
        )

    def run(
        self,
        release: Release,
        recipe: PolicyRecipe,
        learned_reward: RewardModel | None,
        records: Records | None,
        journal: Journal,
    ) -> Policy:
        """`records` are given to a method that is not private, and to no other."""
        if learned_reward is None:
            release = shun_undefined_steps(release, self.seed)
            reward = reward_scale(release, self.seed)
        else:
            release, reward = with_learned_reward(release, learned_reward.to(self.compute.device), self.seed)
        logged = None
        if records is not None:
            world = release.simulator
            logged = self.method.experience(
                world, Records(coded(records.data, world.observations)), reward, recipe.discount
            )
        learner = self.own_learner or learner_named(recipe.algorithm)
        return train_policy(release, learner, recipe, reward, self.compute, self.seed, journal, logged)

    def _recipe(self, problem: Problem) -> PolicyRecipe:
        if self.own_learner is None:
            return recipes.policy_recipe(self.method, problem, self.settings)
        # Unless told otherwise, the user's learner gets the rollouts that SAC would.
        settings = replace(self.settings, algorithm=self.settings.algorithm or "sac")
        return replace(recipes.policy_recipe(self.method, problem, settings), algorithm=_OWN_ALGORITHM)


def chosen_learner(settings: PolicyConfig, learner: Any) -> tuple[PolicyConfig, OwnLearner | None]:
    """A built-in `learner` is the same as its `policy.algorithm`, and any other is the user's own."""
    if learner is None:
        return settings, None
    if (name := built_in_name(learner)) and settings.algorithm not in (None, name):
        raise UserError(
            f"learner is {name}, but policy.algorithm={settings.algorithm}. Leave one of them out."
        )
    own = None if is_built_in(learner) else OwnLearner(learner)
    return replace(settings, algorithm=cast(LearnerName | None, name) or settings.algorithm), own
