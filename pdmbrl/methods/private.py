"""The default: a small private ensemble and a behaviour prior, both by whitened gradients."""

from dataclasses import replace

from pdmbrl.config.recipe import NetworkRecipe, PolicyRecipe, PretrainingRecipe, WorldRecipe
from pdmbrl.methods import shared
from pdmbrl.methods.method import Method
from pdmbrl.methods.problem import USUAL_HORIZON, Cohort, Problem

_TRUST_SHARE = 0.02


class Private(Method):
    name = "private"
    measures_error = True
    takes = (
        *(*shared.MODEL_BASED_KEYS, *shared.OWN_PARTS),
        *("prior.*", "public.*", "policy.anchor", "privacy.epsilon"),
    )

    def world_recipe(self, problem: Problem, cohort: Cohort) -> WorldRecipe:
        model, prior = small_networks(cohort) if problem.is_small else _large_networks(problem, cohort)
        return WorldRecipe(
            shared.statistics_share(problem, cohort),
            shared.WHITENING_SHARE,
            model,
            prior,
            trust_share=_TRUST_SHARE,
            pretraining=PretrainingRecipe(12_000, 200_000) if problem.has_public else None,
        )

    def policy_recipe(self, problem: Problem, algorithm: str | None) -> PolicyRecipe:
        if (algorithm or ("sac" if problem.is_small else "ppo")) == "ppo":
            return _residual_ppo(problem)
        # On a large task, most states lie off the data, so SAC too must stay near the prior.
        return replace(shared.sac_from_scratch(problem), anchor=0.0 if problem.is_small else 10.0)


def small_networks(cohort: Cohort) -> tuple[NetworkRecipe, NetworkRecipe]:
    model = NetworkRecipe(
        # The policy comes from the model alone.
        share=0.8,
        # Noise grows with the number of weights, and members share the clip norm: three can just disagree.
        hidden=(32, 32),
        members=3,
        rounds=600,
        sampling_rate=cohort.sampling_rate(150),
        batch_size=128,
        optimiser="natural",
        learning_rate=0.1,
    )
    # The prior only has to show roughly where the data lies.
    prior = replace(model, share=0.03, members=1, rounds=100, batch_size=32, learning_rate=0.05)
    return model, prior


def _large_networks(problem: Problem, cohort: Cohort) -> tuple[NetworkRecipe, NetworkRecipe]:
    model = NetworkRecipe(
        share=0.6,
        hidden=(96, 96),
        draws=4,
        rounds=360,
        sampling_rate=cohort.sampling_rate(80),
        batch_size=512,
        optimiser="natural",
        curvature="rollouts",
        huber_width=0.2,
        learning_rate=0.05 if problem.has_public else 0.15,
        weight_decay=0.0 if problem.has_public else 0.02,
    )
    return model, shared.clone(cohort, share=round(shared.NETWORKS_SHARE - _TRUST_SHARE - model.share, 2))


def _residual_ppo(problem: Problem) -> PolicyRecipe:
    recipe = PolicyRecipe(
        algorithm="ppo",
        # Model steps are cheap, and a small residual needs large batches to stand out.
        updates=3200,
        batch_size=2048,
        rollouts=1024,
        rollout_steps=32,
        rollout_length=min(500, problem.horizon or USUAL_HORIZON),
        hidden=(64, 64),
        actor_learning_rate=1e-3,
        critic_learning_rate=3e-3,
        # Relative to the prior's own uncertainty, so that one weight suits every task.
        penalty="deviation",
        penalty_weight=0.5,
        penalty_units="relative",
        halt=3.0,
        # The coarser the model, the less it can add to the prior.
        anchor=round(min(10.0, max(0.5, 25 * problem.model_error**2)), 1),
        # Seeking more reward than the data shows leads out of the data, and where a fall is possible, to one.
        ceiling=0.0,
        model_noise=0.4,
    )
    if problem.random_behaviour:
        # Such data shows what every action does, and its rewards are no measure of what can be reached.
        return replace(recipe, updates=6400, anchor=0.05, ceiling=None, model_noise=0.3, exploration=0.3)
    if not problem.may_terminate:
        # There is no fall to avoid, so the model has little to add.
        return replace(recipe, anchor=10.0, model_noise=0.5, ceiling=0.5)
    # A fall can be set in motion long before it happens.
    return replace(recipe, discount=0.995)


METHOD = Private()
