"""The real mechanisms, with a listener between each of them and the pipeline.

A tap calls the mechanism from outside, so it sees a fault wherever in that mechanism it lies.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from pdmbrl.config.recipe import NetworkRecipe, PretrainingRecipe
from pdmbrl.models.world import WorldModel
from pdmbrl.privacy.fedavg import FedAvg
from pdmbrl.privacy.plans import GaussianPlan
from pdmbrl.privacy.selection import Name, NoisedNames
from pdmbrl.privacy.statistics import Floats, NoisedMeans
from pdmbrl.privacy.tallies import NoisedTallies
from pdmbrl.privacy.units import Indices
from pdmbrl.privacy.updates import Network, Objective
from pdmbrl.world.fitting import WorldFitter
from pdmbrl.world.survey import Mechanisms

Answer = TypeVar("Answer")
Exact = Floats | dict[Any, float]
"""What a mechanism would give without noise, in units of its stated sensitivity. A dict holds it by name."""


@dataclass(frozen=True)
class Round:
    """One answer, with its true and its noised sum in units of the sensitivity, and the units it sampled."""

    exact: Floats | None = None
    noised: Floats | None = None
    sampled: Indices | None = None
    population: int = 0


class Listener(Protocol):
    def answer(
        self, name: str, ask: Callable[[], tuple[Answer, Round]], exact: Callable[[], Exact] | None = None
    ) -> Answer:
        """What the pipeline is told. `ask` runs the mechanism, and `exact` runs it without noise."""


def _noiseless(plan: GaussianPlan) -> GaussianPlan:
    return replace(plan, noise_multiplier=0.0)


@dataclass
class _Means(NoisedMeans):
    listener: Listener = field(kw_only=True)

    def ask(self, blocks: Iterable[Floats], bound: float) -> Floats:
        blocks, scale = list(blocks), self.noised_count / bound

        def exact() -> Floats:
            return scale * NoisedMeans(_noiseless(self.plan), self.noised_count, self.randomness).ask(
                blocks, bound
            )

        def ask() -> tuple[Floats, Round]:
            answer = NoisedMeans.ask(self, blocks, bound)
            return answer, Round(exact(), scale * answer)

        return self.listener.answer(self.plan.name, ask, exact)


@dataclass
class _Tallies(NoisedTallies):
    listener: Listener = field(kw_only=True)

    def ask(self, units: Indices, bins: Indices, values: np.ndarray, size: int, bound: float) -> Floats:
        query = units, bins, values, size, bound

        def exact() -> Floats:
            return NoisedTallies(_noiseless(self.plan), self.randomness).ask(*query) / bound

        def ask() -> tuple[Floats, Round]:
            answer = NoisedTallies.ask(self, *query)
            return answer, Round(exact(), answer / bound)

        return self.listener.answer(self.plan.name, ask, exact)


@dataclass(frozen=True)
class _Names(NoisedNames):
    listener: Listener = field(kw_only=True)

    def ask(self, names: Sequence[Name], mentions: Indices, owners: Indices) -> list[Name]:
        def exact() -> Exact:
            votes = self.plan.statistic(mentions, owners, self.randomness.generator(self.plan.plan.name))
            return dict(zip(names, votes.tolist(), strict=False))

        def ask() -> tuple[list[Name], Round]:
            return NoisedNames.ask(self, names, mentions, owners), Round()

        return self.listener.answer(self.plan.plan.name, ask, exact)


@dataclass(frozen=True)
class TappedMechanisms(Mechanisms):
    listener: Listener = field(kw_only=True)

    def means(self, name: str) -> NoisedMeans:
        return _Means(**vars(super().means(name)), listener=self.listener)

    def tallies(self, name: str) -> NoisedTallies:
        return _Tallies(**vars(super().tallies(name)), listener=self.listener)

    def names(self, name: str, most: int, log_failure: float) -> NoisedNames:
        return _Names(**vars(super().names(name, most, log_failure)), listener=self.listener)


@dataclass(frozen=True)
class _FedAvg(FedAvg):
    listener: Listener = field(kw_only=True)
    _summed: list[tuple[Indices, Floats]] = field(default_factory=list, kw_only=True)

    def clipped_sum(
        self, network: Network, objective: Objective, sampled: Indices, rng: np.random.Generator
    ) -> Tensor:
        total = super().clipped_sum(network, objective, sampled, rng)
        self._summed[:] = [(sampled, self._in_sensitivities(total))]
        return total

    def noised_sum(self, network: Network, objective: Objective, index: int) -> Tensor:
        def exact() -> Floats:
            plain = {name: getattr(self, name) for name in FedAvg.__dataclass_fields__}
            trainer = replace(FedAvg(**plain), plan=_noiseless(self.plan), dtype=torch.float32)
            return self._in_sensitivities(trainer.noised_sum(network, objective, index))

        def ask() -> tuple[Tensor, Round]:
            answer = FedAvg.noised_sum(self, network, objective, index)
            sampled, total = self._summed[0]
            return answer, Round(total, self._in_sensitivities(answer), sampled, len(objective.units))

        own = self.own_rounds
        is_probed = index in (own[0], own[len(own) // 2], own[-1])
        return self.listener.answer(self.plan.name, ask, exact if is_probed else None)

    def _in_sensitivities(self, total: Tensor) -> Floats:
        scaled: Floats = total.double().cpu().numpy() / self.clipping.norm
        return scaled


@dataclass(frozen=True)
class TappedFitter(WorldFitter):
    listener: Listener = field(kw_only=True)

    @property
    def mechanisms(self) -> Mechanisms:
        return TappedMechanisms(self.plans, self.noised_count, self.randomness, listener=self.listener)

    def trainer(self, name: str, network: NetworkRecipe) -> FedAvg:
        return _FedAvg(**vars(super().trainer(name, network)), listener=self.listener)

    def pretrain(self, world: WorldModel, recipe: PretrainingRecipe) -> Tensor | None:
        """It is handed no record, and is slow, so it runs once."""
        dynamics = world.dynamics
        assert dynamics is not None

        def ask() -> tuple[tuple[Tensor | None, dict[str, Tensor]], Round]:
            return (WorldFitter.pretrain(self, world, recipe), dynamics.state_dict()), Round()

        explored, weights = self.listener.answer("pretraining", ask)
        dynamics.load_state_dict(weights)
        return explored
