"""The DP-FedAvg trainer that every private network goes through."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pdmbrl.common.adam import Adam
from pdmbrl.common.console import track
from pdmbrl.common.state import load_into, prefixed
from pdmbrl.privacy.clipping import Clipping
from pdmbrl.privacy.plans import GaussianPlan
from pdmbrl.privacy.randomness import Randomness
from pdmbrl.privacy.units import Indices
from pdmbrl.privacy.updates import LocalTraining, Network, Objective, unit_updates
from pdmbrl.runs.journal import Journal

_LOG_EVERY = 10


@dataclass(frozen=True)
class Server:
    """How the noised mean update is applied. "sgd" at rate 1 with no decay is plain federated averaging."""

    optimiser: str = "adam"
    learning_rate: float = 1e-2
    decay: bool = True
    weight_decay: float = 0.0


@dataclass(frozen=True)
class FedAvg:
    """All fields are public; records are only ever call arguments. `noised_count` is the released count."""

    plan: GaussianPlan
    noised_count: float
    clipping: Clipping = Clipping(normalise=True)
    local: LocalTraining = LocalTraining()
    server: Server = Server()
    randomness: Randomness = Randomness()
    dtype: torch.dtype = torch.float32

    @torch.no_grad()
    def clipped_sum(
        self, network: Network, objective: Objective, sampled: Indices, rng: np.random.Generator
    ) -> Tensor:
        """The sum of the `sampled` units' clipped updates, shaped as `network.weights`. Sensitive."""
        total = torch.zeros_like(network.weights)
        layers = network.layers(total)
        for updates, real in unit_updates(network, objective, self.local, sampled, rng, self.dtype):
            self.clipping.add(layers, updates, real)
        return total

    def noised_sum(self, network: Network, objective: Objective, index: int) -> Tensor:
        """Round `index` of the mechanism. An empty sample gets its noise like any other."""
        if not 0 <= index < self.plan.rounds:
            raise ValueError(
                f"the plan covers {self.plan.rounds} rounds, and round {index} is not among them"
            )
        rng = self.randomness.generator(self.plan.name, index)
        total = self.clipped_sum(network, objective, self.plan.sample(len(objective.units), rng), rng)
        noise = self.plan.noise(total.numel(), self.clipping.norm, rng)
        return (torch.from_numpy(noise).to(total.device) + total).float()

    def fit(self, network: Network, objective: Objective, journal: Journal | None = None) -> None:
        """Run the plan's rounds on `network`, in place, from the journal's checkpoint if it has one."""
        journal = journal or Journal(None, self.plan.name)
        adam = Adam(network.weights, betas=(0.9, 0.99))
        state = {"weights": network.weights, **prefixed("adam", adam.state)}
        done = 0
        if saved := journal.restore():
            done = saved[0]
            load_into(state, saved[1])
        if done == self.plan.rounds:
            return
        for index in track(range(done, self.plan.rounds), self.plan.name, self.plan.rounds - done):
            update = self.noised_sum(network, objective, index) / (
                self.plan.sampling_rate * self.noised_count
            )
            rate = self.server.learning_rate * (1 - index / self.plan.rounds if self.server.decay else 1)
            if self.server.optimiser == "adam":
                adam.step(update, rate, self.server.weight_decay)
            else:
                network.weights.mul_(1 - rate * self.server.weight_decay).sub_(update, alpha=rate)
            if (index + 1) % _LOG_EVERY == 0:
                journal.log(index + 1, {f"{self.plan.name}/noised_update_norm": float(update.norm())})
            if index + 1 == self.plan.rounds or journal.due():
                journal.save(index + 1, state, {})
