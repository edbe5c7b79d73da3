"""The default: a private ensemble and behaviour prior, and a policy that trusts them as far as measured."""

from dataclasses import replace

from pdmbrl.config.recipe import NetworkRecipe, PolicyRecipe, PretrainingRecipe, WorldRecipe
from pdmbrl.methods import shared, trust
from pdmbrl.methods.growth import USUAL_SIGNAL, grown, growth
from pdmbrl.methods.method import Method
from pdmbrl.methods.problem import USUAL_HORIZON, Cohort, Problem

_TRUST_SHARE = 0.02
_USUAL_MODEL_SHARE, _USUAL_PRIOR_SHARE = 0.6, 0.31
# There a small fault of the prior ends the episode.
_PRIOR_SHARE_WHERE_IT_MAY_FALL = 0.6
# Where steps may be random, only their means add up to the right drift.
_WIDTH_FOR_CHANCE = 3.0
# Real units differ in ways that no column shows, and their actions follow. Comparing a unit's steps with each
# other keeps that from passing for an action's effect.
_UNIT_SHARE = 0.85
_PRIOR_SHARES = (0.1, 0.85)
_SHORT_PRETRAINING, _LONG_PRETRAINING = PretrainingRecipe(12_000, 200_000), PretrainingRecipe(50_000, 400_000)
_EXPLORATIONS = 3
_MANY_ROWS = 512
# Public steps are free, so they pay for a deep network, if there is budget enough to correct it.
_PRETRAINED_HIDDEN, _SHARE_TO_CORRECT_IT = (128, 128, 128), 0.5


class Private(Method):
    name = "private"
    measures_error = True
    takes = (
        *(*shared.MODEL_BASED_KEYS, *shared.OWN_PARTS),
        *("prior.*", "public.*", "policy.anchor", "privacy.epsilon"),
    )

    def world_recipe(self, problem: Problem, cohort: Cohort) -> WorldRecipe:
        if problem.is_discrete:
            model, prior = _discrete_networks(problem, cohort, self.measures_effects(problem))
        else:
            model, prior = (_small_networks if problem.is_small else _large_networks)(problem, cohort)
        pretraining = _LONG_PRETRAINING if len(model.hidden) > 2 else _SHORT_PRETRAINING
        if _is_worth_exploring(problem):
            pretraining = replace(pretraining, explorations=_EXPLORATIONS)
        return WorldRecipe(
            shared.statistics_share(problem, cohort),
            shared.WHITENING_SHARE,
            model,
            prior,
            trust_share=_TRUST_SHARE,
            pretraining=pretraining if problem.has_public else None,
        )

    def policy_recipe(self, problem: Problem, algorithm: str | None) -> PolicyRecipe:
        if algorithm != "sac" and trust.is_mostly_chance(problem):
            return trust.ppo_from_scratch(problem)
        is_unguided = problem.random_behaviour and not problem.is_explored
        is_from_scratch = (problem.is_small or is_unguided) and not problem.is_discrete
        is_ppo = (algorithm or ("sac" if is_from_scratch else "ppo")) == "ppo"
        return trust.residual_ppo(problem) if is_ppo else trust.sac(problem)

    def model_can_help(self, problem: Problem) -> bool:
        return trust.model_can_help(problem)

    def measures_effects(self, problem: Problem) -> bool:
        # An environment of plain numbers is as good as always one of physics, which a network learns well.
        may_be_chance = not problem.has_env or bool(problem.columns.categories)
        return problem.is_discrete and may_be_chance and (problem.has_reward or problem.has_formula)


def _is_worth_exploring(problem: Problem) -> bool:
    """Noise on the prior's actions covers a small task already."""
    is_rewarded = problem.has_reward or problem.has_formula
    return problem.can_explore and is_rewarded and not (problem.is_small or problem.is_discrete)


def smallest_networks(cohort: Cohort) -> tuple[NetworkRecipe, NetworkRecipe]:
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


def _small_networks(problem: Problem, cohort: Cohort) -> tuple[NetworkRecipe, NetworkRecipe]:
    model, prior = smallest_networks(cohort)
    if problem.has_public:
        model = replace(model, learning_rate=0.05)
    if not problem.has_env:
        model = replace(model, huber_width=_WIDTH_FOR_CHANCE, unit_share=_UNIT_SHARE)
    factor = max(1.0, growth(cohort, model.share, _USUAL_MODEL_SHARE))
    return grown(model, cohort, 150, factor, problem.dynamics_sizes), prior


def _discrete_networks(
    problem: Problem, cohort: Cohort, measures_effects: bool
) -> tuple[NetworkRecipe, NetworkRecipe]:
    model, prior = _small_networks(problem, cohort) if not measures_effects else smallest_networks(cohort)
    if measures_effects:
        model = replace(
            model,
            share=0.3,
            rounds=300,
            huber_width=_WIDTH_FOR_CHANCE,
            sampling_rate=cohort.sampling_rate(300),
        )
    if not problem.is_small:
        model = replace(model, hidden=tuple(max(width, 64) for width in model.hidden))
    # It says which actions the logs support, so it must be more than rough.
    return model, replace(prior, share=0.1, rounds=200, sampling_rate=model.sampling_rate, batch_size=64)


def _large_networks(problem: Problem, cohort: Cohort) -> tuple[NetworkRecipe, NetworkRecipe]:
    # The policy starts from the prior and may fall back to it, so the prior's needs come first.
    usual = _PRIOR_SHARE_WHERE_IT_MAY_FALL if problem.may_terminate else _USUAL_PRIOR_SHARE
    needed = usual * USUAL_SIGNAL / cohort.signal_to_noise
    prior_share = round(min(_PRIOR_SHARES[1], max(_PRIOR_SHARES[0], needed)), 2)
    model = NetworkRecipe(
        share=round(shared.NETWORKS_SHARE - _TRUST_SHARE - prior_share, 2),
        hidden=(96, 96),
        draws=4,
        rounds=360,
        sampling_rate=cohort.sampling_rate(80),
        # The more of an episode's rows, the less of a unit's norm is the chance of their draw.
        batch_size=_MANY_ROWS * (2 if (problem.horizon or USUAL_HORIZON) > _MANY_ROWS else 1),
        optimiser="natural",
        curvature="rollouts",
        huber_width=0.12,
        learning_rate=0.13,
        weight_decay=0.02,
    )
    if problem.has_public:
        # Small steps keep what pre-training has learned.
        model = replace(model, learning_rate=0.06, weight_decay=0.0)
    factor = growth(cohort, model.share, _USUAL_MODEL_SHARE)
    least_hidden: tuple[int, ...] = ()
    if problem.has_public and model.share >= _SHARE_TO_CORRECT_IT:
        model, least_hidden = replace(model, learning_rate=0.04), _PRETRAINED_HIDDEN
    # A pre-trained network knows much that no noise had to be outweighed for, so it does not shrink.
    model = grown(model, cohort, 80, max(factor, problem.has_public), problem.dynamics_sizes, least_hidden)
    if not problem.has_public:
        # Larger rounds make a little more of the budget, and a small network has the time for them.
        model = replace(model, sampling_rate=max(model.sampling_rate, cohort.sampling_rate(160)))
    return model, shared.grown_clone(problem, cohort, prior_share)


METHOD = Private()
