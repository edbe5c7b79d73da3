"""The DP-FedAvg trainer that every private network goes through."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pdmbrl.common.console import track
from pdmbrl.common.errors import UserError, begun_by_another_version
from pdmbrl.common.state import load_into
from pdmbrl.privacy.gate import Gate, Question
from pdmbrl.privacy.servers import Server as Server
from pdmbrl.privacy.units import Indices
from pdmbrl.privacy.updates import Layer, LocalTraining, Network, Objective, Updates, unit_updates
from pdmbrl.runs.journal import Journal

_LOG_EVERY = 10
_SNAPSHOT_SPAN = 0.45
# No network that is learning has such a weight, and a few layers of them overflow float32.
_DIVERGED = 1e6
_FETCHED_AT_ONCE = 512


@dataclass(frozen=True)
class Clipping:
    """Holds a unit's joint norm, over N members of L layers, to `norm`.

    Flat clipping bounds each member by norm/sqrt(N); `per_layer` bounds each of its layers by norm/sqrt(N L).
    With `normalise`, small updates are scaled up to that bound too, which leaves no norm to tune.
    """

    norm: float = 1.0
    per_layer: bool = False
    normalise: bool = False


@dataclass(frozen=True)
class Fetched:
    """An objective over a `population` of units, of which the gate holds and counts only a `share`.

    fetch: gives the objective of just these units, numbered from 0.
    """

    population: int
    share: float
    fetch: Callable[[Indices], Objective]
    roots: list[Layer] | None = None

    def blocks(self, sampled: Indices) -> Iterator[tuple[Objective, Indices]]:
        for first in range(0, len(sampled), _FETCHED_AT_ONCE):
            units = sampled[first : first + _FETCHED_AT_ONCE]
            yield replace(self.fetch(units), roots=self.roots), np.arange(len(units))


@dataclass(frozen=True)
class Turn:
    """After that `share` of the rounds, the network learns what `objective` gives. That may ask the gate."""

    share: float
    objective: Callable[[], Objective | Fetched]


@dataclass(frozen=True)
class FedAvg:
    """Trains a network on those rounds of the mechanism `name` that the gate has not answered."""

    gate: Gate[object]
    name: str
    clipping: Clipping = Clipping(normalise=True)
    local: LocalTraining = LocalTraining()
    server: Server = Server()
    dtype: torch.dtype = torch.float32

    def question(self, network: Network, objective: Objective | Fetched) -> Question:
        """Of the sum of the units' updates, [weights]."""

        def updates(sampled: Indices, rng: np.random.Generator) -> Iterator[Updates]:
            for own, units in (
                objective.blocks(sampled) if isinstance(objective, Fetched) else [(objective, sampled)]
            ):
                for layers, real in unit_updates(network, own, self.local, units, rng, self.dtype):
                    yield Updates(network, layers, real, self.clipping.per_layer)

        zero = partial(torch.zeros_like, network.weights, dtype=torch.float64)
        population = objective.population if isinstance(objective, Fetched) else len(objective.units)
        return Question(updates, self.clipping.norm, population, self.clipping.normalise, zero)

    @torch.no_grad()
    def noised_sum(self, network: Network, objective: Objective | Fetched) -> Tensor:
        """The next round, float32 [weights]."""
        total: Tensor = self.gate.noised_sum(self.name, self.question(network, objective))
        return total.float()

    def fit(
        self,
        network: Network,
        objective: Objective | Fetched,
        journal: Journal | None = None,
        snapshots: int = 1,
        turn: Turn | None = None,
    ) -> Tensor:
        """Run the plan's rounds on `network`, in place, from the journal's checkpoint if it has one.

        Returns the weights as they were at evenly spaced late rounds, [snapshots, weights], the last first.
        """
        plan = self.gate.plans[self.name]
        name, own = plan.name, range(self.gate.answered.get(plan.name, 0), plan.rounds)
        if not own:
            raise ValueError(f"the plan covers {plan.rounds} rounds of {name}, and all are answered")
        journal = journal or Journal(None, name)
        span = {"rounds": [own.start, own.stop]}
        # Only the first process pre-trains, and other hardware may round the initial weights differently.
        start = self.gate.shards.lead_tensors(f"the start of {name}", {"weights": network.weights}, {})[0]
        network.weights.copy_(start["weights"])
        optimiser = self.server.start(network)
        objective = replace(objective, roots=optimiser.roots)
        kept = network.weights.repeat(snapshots, 1)
        kept_after = [len(own) * (1 - _SNAPSHOT_SPAN * place / snapshots) for place in range(snapshots)]
        state = {"weights": network.weights, "snapshots": kept, **optimiser.state()}
        done, count = 0, self.gate.count / (objective.share if isinstance(objective, Fetched) else 1)
        if saved := journal.restore():
            if saved[2] and saved[2] != span:
                raise begun_by_another_version()
            done = saved[0]
            load_into(state, saved[1])
            self._refuse_divergence(network, done)
        self.gate.resume({name: own.start + done})
        if done == len(own):
            return kept
        for index in track(range(done, len(own)), name, len(own) - done):
            if turn and index >= turn.share * len(own):
                # The turn may keep an answer about these weights, so their rounds must never be drawn again.
                journal.save(index, state, span)
                objective, turn = replace(turn.objective(), roots=optimiser.roots), None
            update = self.noised_sum(network, objective) / (plan.sampling_rate * count)
            rate = self.server.learning_rate * (1 - index / len(own) if self.server.decay else 1)
            if self.server.weight_decay:
                network.weights.mul_(1 - rate * self.server.weight_decay)
            optimiser.step(update, rate, index)
            for place, rounds in enumerate(kept_after):
                if index + 1 == math.ceil(rounds):
                    kept[place] = network.weights
            if (index + 1) % _LOG_EVERY == 0:
                journal.log(index + 1, {f"{name}/noised_update_norm": float(update.norm())})
            # A divergence is reported, so it is saved first: a resumed run must not draw those rounds again.
            if index + 1 == len(own) or journal.due() or _has_diverged(network):
                journal.save(index + 1, state, span)
                self._refuse_divergence(network, index + 1)
        return kept

    def _refuse_divergence(self, network: Network, rounds: int) -> None:
        if _has_diverged(network):
            remedy = "Lower its learning_rate, or raise its sampling_rate or privacy.epsilon"
            raise UserError(f"The {self.name} network diverged in round {rounds}. {remedy}, in a new run.")


def _has_diverged(network: Network) -> bool:
    return not network.weights.abs().max() < _DIVERGED
