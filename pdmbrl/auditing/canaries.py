"""Gradient canaries that pass through the gate as any unit does: sampled, clipped, summed and noised."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import stats

from pdmbrl.auditing.noise import Test
from pdmbrl.common.console import track
from pdmbrl.nets.mlp import EnsembleMLP
from pdmbrl.privacy.contributions import Floats
from pdmbrl.privacy.gate import Gate, Question
from pdmbrl.privacy.plans import GaussianPlan
from pdmbrl.privacy.randomness import Randomness
from pdmbrl.privacy.units import Indices
from pdmbrl.privacy.updates import Updates

# A canary's norm before clipping, in clip norms.
_LOUDNESS = 1000.0
_CHUNK_FLOATS = 2_000_000


@dataclass(frozen=True)
class Canaries:
    """Each [canaries]: its coin, the log-odds that it was in, and its sum over rounds in noise deviations."""

    included: NDArray[np.bool_]
    scores: Floats
    sums: Floats

    @classmethod
    def plant(
        cls,
        plan: GaussianPlan,
        question: Question,
        randomness: Randomness,
        count: int,
        repeats: int,
        rng: np.random.Generator,
    ) -> "Canaries":
        """An attacker who knows the other units can take them out of each sum, so none are put in."""
        seed, parts = randomness.noise_seed, []
        for repeat in track(range(repeats), "canaries"):
            gate = Gate(
                None, {plan.name: plan}, 1.0, Randomness(None if seed is None else seed * 10_000 + repeat)
            )
            parts.append(_one_run(gate, plan, question, rng.random(count) < 0.5))
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def separation(self) -> float:
        """Between the canaries that were in and those that were out: the mu that this attack reaches."""
        return float(self.sums[self.included].mean() - self.sums[~self.included].mean())

    def separation_test(self, plan: GaussianPlan) -> Iterator[Test]:
        rate, multiplier = plan.sampling_rate, plan.noise_multiplier
        if multiplier:
            inside, stated = int(self.included.sum()), stated_separation(plan)
            variance = (1 + rate * (1 - rate) / multiplier**2) / inside + 1 / (len(self.included) - inside)
            finding = f"Canaries stand out by mu = {self.separation:.3g}, where the plan allows {stated:.3g}."
            yield Test(float(stats.norm.sf((self.separation - stated) / math.sqrt(variance))), finding)


def stated_separation(plan: GaussianPlan) -> float:
    return (
        plan.sampling_rate * math.sqrt(plan.rounds) / plan.noise_multiplier
        if plan.noise_multiplier
        else math.inf
    )


def _one_run(
    gate: Gate[None], plan: GaussianPlan, real: Question, included: NDArray[np.bool_]
) -> tuple[np.ndarray, Floats, Floats]:
    """The rounds of the `real` question, where each of the `included` [canaries] pushes on its own weight."""
    count, own = len(included), torch.from_numpy(np.flatnonzero(included))
    network = EnsembleMLP(1, (count, 1))

    def updates(sampled: Indices, _: np.random.Generator) -> Iterator[Updates]:
        for chunk in own[sampled].split(max(1, _CHUNK_FLOATS // count)) if len(sampled) else ():
            pushes = torch.zeros(len(chunk), count).scatter_(1, chunk[:, None], _LOUDNESS * real.bound)
            layers = [(pushes.view(1, len(chunk), count, 1), torch.zeros(1, len(chunk), 1, 1))]
            yield Updates(network, layers, torch.ones(len(chunk), dtype=torch.bool), per_layer=False)

    zero = partial(torch.zeros_like, network.weights, dtype=torch.float64)
    question = replace(real, contributions=updates, population=len(own), zero=zero)
    scores, sums, variance = np.zeros(count), np.zeros(count), max(plan.noise_multiplier, 1e-3) ** 2
    absent = math.log1p(-plan.sampling_rate) if plan.sampling_rate < 1 else -math.inf
    for _ in range(plan.rounds):
        total = network.layers(gate.noised_sum(plan.name, question))[0][0]
        seen = total.flatten().numpy() / real.sensitivity
        scores += np.logaddexp(absent, math.log(plan.sampling_rate) + (seen - 0.5) / variance)
        sums += seen
    return included, scores, sums / math.sqrt(variance * plan.rounds)
