"""The model stage of `train`, run in memory, with or without canaries."""

from dataclasses import dataclass, field

import numpy as np

from pdmbrl.auditing.bounds import CanaryResult, judge
from pdmbrl.auditing.canaries import Canaries, CanaryFedAvg
from pdmbrl.common.compute import choose_compute
from pdmbrl.common.console import warn
from pdmbrl.config.recipe import NetworkRecipe
from pdmbrl.config.train import TrainConfig
from pdmbrl.methods import recipes
from pdmbrl.models.world import WorldModel
from pdmbrl.pipeline.inputs import Dataset, problem_of
from pdmbrl.privacy.budget import Budget
from pdmbrl.privacy.fedavg import FedAvg
from pdmbrl.privacy.guarantee import Guarantee
from pdmbrl.privacy.randomness import Randomness
from pdmbrl.world.fitting import WorldFitter, initial_world, requests
from pdmbrl.world.stage import target_epsilon


@dataclass(frozen=True)
class _CanaryFitter(WorldFitter):
    """Plants canaries in the network called `target`."""

    target: str = field(kw_only=True)
    canaries: Canaries = field(kw_only=True)

    def trainer(self, name: str, network: NetworkRecipe) -> FedAvg:
        real = super().trainer(name, network)
        return CanaryFedAvg(**vars(real), canaries=self.canaries) if name == self.target else real


def fit_in_memory(config: TrainConfig, dataset: Dataset) -> WorldModel:
    """The model that `train` would release."""
    fitter, world, _ = _prepare(config, dataset)
    return fitter.fit(dataset.records, world)


def audit_training(
    config: TrainConfig, dataset: Dataset, count: int, rng: np.random.Generator
) -> tuple[Guarantee, CanaryResult]:
    """Plant `count` canaries in the dynamics, or for cloning in the clone: whichever takes most budget."""
    fitter, world, guarantee = _prepare(config, dataset)
    target, recipe = (
        ("prior", fitter.recipe.prior) if world.dynamics is None else ("dynamics", fitter.recipe.model)
    )
    assert recipe is not None
    network = getattr(world, target).network
    if network.weights.numel() < 2 * count:
        warn(f"With {network.weights.numel():,} weights, {count:,} canaries overlap and the audit is weak.")
    canaries = Canaries(count, network, fitter.trainer(target, recipe).clipping, rng)
    _CanaryFitter(**vars(fitter), target=target, canaries=canaries).fit(dataset.records, world)
    return guarantee, judge(canaries.scores(), canaries.included, guarantee.delta)


def _prepare(config: TrainConfig, dataset: Dataset) -> tuple[WorldFitter, WorldModel, Guarantee]:
    privacy, records = config.privacy, dataset.records
    randomness = Randomness(privacy.noise_seed)
    budget = Budget(target_epsilon(config), privacy.delta, records.unit, privacy.accountant, randomness)
    count = budget.release_count(records.count)
    recipe = recipes.world_recipe(config, problem_of(dataset.spaces, config.horizon), count)
    compute = choose_compute(config.device, config.precision)
    fitter = WorldFitter(recipe, budget.divide(requests(recipe)), count, randomness, compute)
    return fitter, initial_world(dataset.spaces, recipe, config.seed), budget.guarantee()
