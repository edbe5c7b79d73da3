"""What each method does by default. Every choice follows from public or noised quantities."""

import math
from dataclasses import dataclass, replace
from typing import Any

from pdmbrl.config.recipe import MopoRecipe, NetworkRecipe, PolicyRecipe, WorldRecipe
from pdmbrl.config.train import NetworkConfig, TrainConfig
from pdmbrl.config.train_checks import chosen

PAPER_SAMPLING_RATE, PAPER_ROUNDS = 0.001, 7000


@dataclass(frozen=True)
class Problem:
    """All that a default may depend on, besides epsilon and the noised count."""

    observation_dim: int
    action_dim: int
    has_reward: bool
    has_env: bool
    knows_termination: bool
    may_terminate: bool
    horizon: int | None
    # Known once the world model is released: see `WorldModel.appraise`.
    random_behaviour: bool = False
    model_error: float = 0.0

    @property
    def is_small(self) -> bool:
        """Whether data can cover the space well enough for a policy to roam the model without an anchor."""
        return self.observation_dim + self.action_dim <= 10


def world_recipe(config: TrainConfig, problem: Problem, count: float) -> WorldRecipe:
    """For `count`, the noised number of units."""
    recipe = {"private": _private, "primorl": _primorl, "bc": _cloning, "mopo": _mopo}[config.method](
        config, problem, count
    )
    recipe = replace(
        recipe,
        model=recipe.model and _overridden(recipe.model, config.model),
        prior=recipe.prior and _overridden(recipe.prior, config.prior),
        horizon=problem.horizon,
    )
    if config.method == "bc":
        return replace(recipe, horizon=problem.horizon or 0)
    if not problem.has_env:
        recipe = replace(recipe, start=NetworkRecipe(0.08, (), 600, _rate(500, count), 4, learning_rate=0.03))
    if not problem.knows_termination:
        recipe = replace(recipe, termination=NetworkRecipe(0.1, (32, 32), 300, _rate(250, count), 32, 0.03))
    return recipe


def _overridden(recipe: NetworkRecipe, config: NetworkConfig) -> NetworkRecipe:
    """A rate suits only its own optimiser, so another optimiser brings its own."""
    local = config.local_epochs and recipe.optimiser == "natural"
    optimiser = config.optimiser or ("adam" if local else recipe.optimiser)
    if optimiser != recipe.optimiser:
        rate = {"natural": 0.1, "adam": 0.02, "sgd": 1.0}[optimiser]
        recipe = replace(recipe, optimiser=optimiser, learning_rate=rate)
    if optimiser == "natural":
        recipe = replace(recipe, local_epochs=0)
    return replace(recipe, **chosen(config))


def _rate(units: float, count: float) -> float:
    """The sampling rate that takes about `units` a round. Rounded, so that it says little of the count."""
    return min(1.0, float(f"{units / count:.1g}" if units / count < 0.1 else f"{units / count:.2f}"))


def _strength(config: TrainConfig, count: float) -> float:
    """Roughly in proportion to the ratio of signal to noise in a mean over the units."""
    return float(count * config.privacy.epsilon**0.85)


def _statistics_share(config: TrainConfig, problem: Problem, count: float) -> float:
    """As much as makes the votes on scales stand clear of their noise, within limits."""
    columns = 2 * problem.observation_dim + 1
    needed = 25_000 * columns / _strength(config, count) ** 2
    return round(min(0.3, max(0.03, needed)), 2)


def _private(config: TrainConfig, problem: Problem, count: float) -> WorldRecipe:
    rate = _rate(150 if problem.is_small else 200, count)
    if problem.is_small:
        model = NetworkRecipe(0.8, (32, 32), 600, rate, 128, members=3, **_natural(0.1))
        prior = NetworkRecipe(0.03, (32, 32), 100, rate, 32, **_natural(0.05))
    else:
        # The model earns its share by teaching the policy not to fall. With no falls, the prior does more.
        share = 0.27 if problem.may_terminate else 0.2
        model = NetworkRecipe(share, (64, 64), 300, rate, 192, members=3, weight_decay=0.02, **_natural(0.15))
        prior = replace(_clone(count), share=round(0.93 - share, 2))
    return WorldRecipe(_statistics_share(config, problem, count), 0.04, model, prior)


def _natural(rate: float) -> dict[str, Any]:
    return {"optimiser": "natural", "learning_rate": rate}


def _clone(count: float) -> NetworkRecipe:
    return NetworkRecipe(0.93, (64, 64), 500, _rate(150, count), 512, **_natural(0.12))


def _cloning(config: TrainConfig, problem: Problem, count: float) -> WorldRecipe:
    return WorldRecipe(_statistics_share(config, problem, count), 0.04, None, _clone(count))


def _primorl(config: TrainConfig, problem: Problem, count: float) -> WorldRecipe:
    multiplier = config.privacy.noise_multiplier
    model = NetworkRecipe(
        share=0.8,
        hidden=(64, 64),
        # Noise builds up with the rounds, so less data or a smaller epsilon bears fewer of them.
        rounds=PAPER_ROUNDS
        if multiplier
        else max(300, int(round(min(PAPER_ROUNDS, 0.6 * _strength(config, count)), -2))),
        # The paper's rate takes 30 trajectories a round from its 30,000.
        sampling_rate=PAPER_SAMPLING_RATE if multiplier else _rate(30, count),
        batch_size=16,
        learning_rate=1.0,
        members=3,
        clip_norm=0.06,
        normalise=False,
        local_epochs=1,
        local_learning_rate=1e-2,
        optimiser="sgd",
        decay=False,
        loss="likelihood",
        noise_multiplier=multiplier,
    )
    return WorldRecipe(_statistics_share(config, problem, count), 0.0, model, None)


def _mopo(config: TrainConfig, problem: Problem, count: float) -> WorldRecipe:
    """MOPO fits its own scalers and ensemble, and takes from here only what a task may lack."""
    return WorldRecipe(0.0, 0.0, None, None)


def mopo_recipe(config: TrainConfig, problem: Problem) -> MopoRecipe:
    return replace(MopoRecipe(rounds=4_000 if problem.is_small else 8_000), **chosen(config.model))


def policy_recipe(config: TrainConfig, problem: Problem) -> PolicyRecipe:
    if config.method == "mopo":
        recipe = _mopo_policy(problem)
    elif config.method == "primorl":
        recipe = replace(_sac(problem), penalty_weight=2.0, penalty_units="task", sampling="member")
        recipe = replace(recipe, rollout_length=30, halt=0.0, model_noise=0.0, discount=0.99)
    elif (config.policy.algorithm or ("sac" if problem.is_small else "ppo")) == "ppo":
        recipe = _ppo(problem)
    else:
        recipe = replace(_sac(problem), anchor=0.0 if problem.is_small else 10.0)
    return replace(recipe, **chosen(config.policy))


def _sac(problem: Problem) -> PolicyRecipe:
    # A long episode suggests short time steps, over which an action takes longer to show its worth.
    horizon = problem.horizon or 1000
    return PolicyRecipe(
        updates=10_000 if problem.is_small and horizon <= 300 else 40_000,
        hidden=(128, 128),
        actor_learning_rate=1e-3,
        critic_learning_rate=1e-3,
        target_rate=0.01,
        discount=0.99 if horizon <= 300 else 0.995,
        return_steps=min(8, max(3, horizon // 100)),
        penalty_weight=0.5,
        # Without jolts the policy balances on the model's errors, and fails on the real thing.
        model_noise=1.0,
        halt=8.0 if problem.has_env else 5.0,
        rollout_length=min(500, math.ceil(horizon * (0.5 if problem.has_env else 0.3))),
    )


def _ppo(problem: Problem) -> PolicyRecipe:
    recipe = PolicyRecipe(
        updates=3200,
        algorithm="ppo",
        hidden=(64, 64),
        batch_size=2048,
        actor_learning_rate=1e-3,
        critic_learning_rate=3e-3,
        penalty="deviation",
        penalty_weight=0.5,
        penalty_units="relative",
        # The coarser the model, the less it can add to the prior.
        anchor=round(min(10.0, max(0.5, 25 * problem.model_error**2)), 1),
        halt=3.0,
        # Seeking more reward than the data shows leads out of the data, and where a fall is possible, to one.
        ceiling=0.0,
        model_noise=0.4,
        rollout_length=min(500, problem.horizon or 1000),
        rollouts=1024,
        rollout_steps=32,
    )
    if problem.random_behaviour:
        # Such data shows what every action does, and its rewards are no measure of what can be reached.
        return replace(recipe, updates=6400, anchor=0.05, ceiling=None, model_noise=0.3, exploration=0.3)
    if not problem.may_terminate:
        return replace(recipe, anchor=10.0, model_noise=0.5, ceiling=0.5)
    # A fall can be set in motion long before it happens.
    return replace(recipe, discount=0.995)


def _mopo_policy(problem: Problem) -> PolicyRecipe:
    """Tuned to do well in tens of thousands of updates, where the original takes millions."""
    recipe = PolicyRecipe(
        updates=_sac(problem).updates if problem.is_small else 40_000,
        actor_learning_rate=5e-4,
        critic_learning_rate=1e-3,
        target_rate=0.01,
        return_steps=5,
        penalty="sigma",
        penalty_weight=0.5,
        penalty_units="task",
        sampling="member",
        rollout_length=5,
        rollouts=2500,
        rollout_steps=5,
        buffer_size=250_000,
        logged_share=0.05,
    )
    # Five steps seldom reach a fall or a flip, so the critics would learn of it too slowly.
    if problem.may_terminate:
        return replace(recipe, rollout_length=100, rollouts=500, rollout_steps=25)
    if problem.is_small:
        return recipe
    recipe = replace(recipe, rollout_length=12, rollouts=1000, rollout_steps=12)
    # Short rollouts end in states that the critics never train on, whose values can then run away.
    return replace(recipe, updates=60_000, return_steps=3, penalty_weight=0.15, reward_limit=3.0)
