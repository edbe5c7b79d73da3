"""Gradient canaries that take part in DP-FedAvg as any unit does: sampled, clipped, summed and noised."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import stats
from torch import Tensor

from pdmbrl.auditing.noise import Test
from pdmbrl.common.console import track
from pdmbrl.nets.mlp import EnsembleMLP
from pdmbrl.privacy.fedavg import FedAvg
from pdmbrl.privacy.randomness import Randomness
from pdmbrl.privacy.statistics import Floats
from pdmbrl.privacy.units import Indices, Units
from pdmbrl.privacy.updates import Network, Objective

# A canary's norm before clipping, in clip norms.
_LOUDNESS = 1000.0
_CHUNK_FLOATS = 2_000_000


@dataclass(frozen=True)
class _CanaryFedAvg(FedAvg):
    """The real trainer, whose unit k pushes on weight `weights[k]` alone."""

    weights: Tensor = field(kw_only=True)

    def clipped_sum(
        self, network: Network, objective: Objective, sampled: Indices, rng: np.random.Generator
    ) -> Tensor:
        total = super().clipped_sum(network, objective, sampled, rng)
        size = network.sizes[0]
        for chunk in self.weights[sampled].split(max(1, _CHUNK_FLOATS // size)) if len(sampled) else ():
            pushes = torch.zeros(len(chunk), size).scatter_(1, chunk[:, None], _LOUDNESS * self.clipping.norm)
            updates = [(pushes.view(1, len(chunk), size, 1), torch.zeros(1, len(chunk), 1, 1))]
            self.clipping.add(network.layers(total), updates, torch.ones(len(chunk), dtype=torch.bool))
        return total


@dataclass(frozen=True)
class Canaries:
    """Each [canaries]: its coin, the log-odds that it was in, and its sum over rounds in noise deviations."""

    included: NDArray[np.bool_]
    scores: Floats
    sums: Floats

    @classmethod
    def plant(cls, trainer: FedAvg, count: int, repeats: int, rng: np.random.Generator) -> "Canaries":
        """An attacker who knows the other units can take them out of each sum, so none are put in."""
        parts = [_one_run(trainer, count, repeat, rng) for repeat in track(range(repeats), "canaries")]
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def separation(self) -> float:
        """Between the canaries that were in and those that were out: the mu that this attack reaches."""
        return float(self.sums[self.included].mean() - self.sums[~self.included].mean())

    def separation_test(self, trainer: FedAvg) -> Iterator[Test]:
        rate, multiplier = trainer.plan.sampling_rate, trainer.plan.noise_multiplier
        if multiplier:
            inside, stated = int(self.included.sum()), stated_separation(trainer)
            variance = (1 + rate * (1 - rate) / multiplier**2) / inside + 1 / (len(self.included) - inside)
            finding = f"Canaries stand out by mu = {self.separation:.3g}, where the plan allows {stated:.3g}."
            yield Test(float(stats.norm.sf((self.separation - stated) / math.sqrt(variance))), finding)


def stated_separation(trainer: FedAvg) -> float:
    plan = trainer.plan
    return (
        plan.sampling_rate * math.sqrt(plan.rounds) / plan.noise_multiplier
        if plan.noise_multiplier
        else math.inf
    )


def _one_run(
    trainer: FedAvg, count: int, repeat: int, rng: np.random.Generator
) -> tuple[np.ndarray, Floats, Floats]:
    plan, included, network = trainer.plan, rng.random(count) < 0.5, EnsembleMLP(1, (count, 1))
    seed = trainer.randomness.noise_seed
    real = replace(trainer, randomness=Randomness(None if seed is None else seed * 10_000 + repeat))
    planted = _CanaryFedAvg(**vars(real), weights=torch.from_numpy(np.flatnonzero(included)))
    # They are units with no rows, so that the plan's own sampler draws them.
    units = Units(np.zeros(included.sum() + 1, np.int64), np.zeros(0, np.int64))
    objective = Objective(units, lambda rows: (torch.zeros(0), torch.zeros(0)), lambda outputs, _: outputs)
    scores, sums, variance = np.zeros(count), np.zeros(count), max(plan.noise_multiplier, 1e-3) ** 2
    absent = math.log1p(-plan.sampling_rate) if plan.sampling_rate < 1 else -math.inf
    for index in range(plan.rounds):
        total = network.layers(planted.noised_sum(network, objective, index))[0][0]
        seen = total.flatten().double().numpy() / trainer.clipping.norm
        scores += np.logaddexp(absent, math.log(plan.sampling_rate) + (seen - 0.5) / variance)
        sums += seen
    return included, scores, sums / math.sqrt(variance * plan.rounds)
