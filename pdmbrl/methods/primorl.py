"""PriMORL (Rio, Barlier, Colin and Thomas, arXiv 2402.05525): local epochs, plain averaging, then SAC."""

from dataclasses import replace

from pdmbrl.config.recipe import NetworkRecipe, PolicyRecipe, WorldRecipe
from pdmbrl.config.train import ModelConfig, TrainPrivacyConfig
from pdmbrl.methods import shared
from pdmbrl.methods.method import Method
from pdmbrl.methods.problem import Cohort, Problem
from pdmbrl.privacy.accounting import epsilon_spent, gaussian_event
from pdmbrl.privacy.budget import COUNT_SHARE
from pdmbrl.privacy.delta import DEFAULT_DELTA

_PAPER_SAMPLING_RATE, _PAPER_ROUNDS = 0.001, 7000
# With z given, the room left above the dynamics' own epsilon for the other mechanisms.
_ROOM_BESIDE_GIVEN_NOISE = 1.02


class Primorl(Method):
    name = "primorl"
    takes = (*shared.MODEL_BASED_KEYS, *shared.OWN_PARTS, "privacy.epsilon", "privacy.noise_multiplier")
    ignores = ("public.*",)
    learners = ("sac",)

    def target_epsilon(self, privacy: TrainPrivacyConfig, model: ModelConfig) -> float:
        if privacy.noise_multiplier is None:
            return privacy.epsilon
        rate, rounds = model.sampling_rate or _PAPER_SAMPLING_RATE, model.rounds or _PAPER_ROUNDS
        event = gaussian_event(privacy.noise_multiplier, rate, rounds)
        spent = epsilon_spent([event], privacy.delta or DEFAULT_DELTA, privacy.accountant)
        return _ROOM_BESIDE_GIVEN_NOISE * spent / (1 - COUNT_SHARE)

    def world_recipe(self, problem: Problem, cohort: Cohort) -> WorldRecipe:
        if cohort.noise_multiplier:
            rounds, sampling_rate = _PAPER_ROUNDS, _PAPER_SAMPLING_RATE
        else:
            # Noise builds up with the rounds, so less data or a smaller epsilon bears fewer of them.
            rounds = max(300, int(round(min(_PAPER_ROUNDS, 0.6 * cohort.signal_to_noise), -2)))
            # The paper's rate takes 30 trajectories a round from its 30,000.
            sampling_rate = cohort.sampling_rate(30)
        model = NetworkRecipe(
            share=0.8,
            rounds=rounds,
            sampling_rate=sampling_rate,
            noise_multiplier=cohort.noise_multiplier,
            # The paper's algorithm: the server adds the clipped, noised mean as it is.
            loss="likelihood",
            normalise=False,
            optimiser="sgd",
            learning_rate=1.0,
            decay=False,
            # These could not be checked against the paper, and were tuned on Pendulum.
            members=3,
            hidden=(64, 64),
            clip_norm=0.06,
            local_epochs=1,
            batch_size=16,
            local_learning_rate=1e-2,
        )
        return WorldRecipe(
            shared.statistics_share(problem, cohort), whitening_share=0.0, model=model, prior=None
        )

    def policy_recipe(self, problem: Problem, algorithm: str | None) -> PolicyRecipe:
        return replace(
            shared.sac_from_scratch(problem),
            # As in the paper, the penalty alone holds the policy back.
            penalty_weight=2.0,
            penalty_units="task",
            sampling="member",
            rollout_length=30,
            halt=0.0,
            model_noise=0.0,
            discount=0.99,
        )


METHOD = Primorl()
