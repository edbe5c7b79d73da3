"""The model stage of `train`, run in memory, with or without canaries."""

from dataclasses import dataclass, field

import numpy as np

from pdmbrl.auditing.bounds import CanaryResult, judge
from pdmbrl.auditing.canaries import Canaries, CanaryFedAvg
from pdmbrl.common.console import warn
from pdmbrl.config.recipe import NetworkRecipe
from pdmbrl.models.world import WorldModel
from pdmbrl.pipeline.inputs import Dataset
from pdmbrl.pipeline.world_stage import WorldStage
from pdmbrl.privacy.fedavg import FedAvg
from pdmbrl.privacy.guarantee import Guarantee
from pdmbrl.world.fitting import WorldFitter, coded_records


@dataclass(frozen=True)
class _CanaryFitter(WorldFitter):
    """Plants canaries in the network called `target`."""

    target: str = field(kw_only=True)
    canaries: Canaries = field(kw_only=True)

    def trainer(self, name: str, network: NetworkRecipe) -> FedAvg:
        real = super().trainer(name, network)
        return CanaryFedAvg(**vars(real), canaries=self.canaries) if name == self.target else real


def fit_in_memory(stage: WorldStage, dataset: Dataset) -> WorldModel:
    """The model that `train` would release."""
    fitter, _ = stage.plan(dataset.records)
    world = fitter.initial_world(fitter.settled(dataset.records, dataset.spaces), dataset.task)
    return fitter.fit(coded_records(dataset.records, world), world)


def audit_training(
    stage: WorldStage, dataset: Dataset, count: int, rng: np.random.Generator
) -> tuple[Guarantee, CanaryResult]:
    """Plant `count` canaries in the dynamics, or for cloning in the clone: whichever takes most budget."""
    fitter, guarantee = stage.plan(dataset.records)
    world = fitter.initial_world(fitter.settled(dataset.records, dataset.spaces), dataset.task)
    target, recipe = (
        ("prior", fitter.recipe.prior) if world.dynamics is None else ("dynamics", fitter.recipe.model)
    )
    assert recipe is not None
    network = getattr(world, target).network
    if network.weights.numel() < 2 * count:
        warn(f"With {network.weights.numel():,} weights, {count:,} canaries overlap and the audit is weak.")
    canaries = Canaries(count, network, fitter.trainer(target, recipe).clipping, rng)
    _CanaryFitter(**vars(fitter), target=target, canaries=canaries).fit(
        coded_records(dataset.records, world), world
    )
    return guarantee, judge(canaries.scores(), canaries.included, guarantee.delta)
