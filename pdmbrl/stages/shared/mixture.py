"""A mixture of behaviours: telling them apart, and cloning the one that is both good and closely cloned.

One clone of several behaviours does none of them well. So the clone learns with a further input, a code, and
each unit teaches the code under which the network already fits it best. That is hard EM for a mixture of
experts, with the layers shared. A few rows are taught with no code, which gives the clone of all units.
Before half of the rounds are over, a test says whether the codes differ. If not, all rows go on with no code.
If so, all go on with their own, and in the end the input is fixed at the best.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pdmbrl.config.recipe import NetworkRecipe
from pdmbrl.models.world import Simulator
from pdmbrl.nets.mlp import EnsembleMLP
from pdmbrl.privacy.budget import Request
from pdmbrl.privacy.fedavg import Fetched, Turn
from pdmbrl.privacy.gate import Gate
from pdmbrl.privacy.statistics import Floats, quantile
from pdmbrl.privacy.units import Indices
from pdmbrl.privacy.updates import Objective
from pdmbrl.stages.shared.networks import trainer
from pdmbrl.stages.shared.records import Records, drawn_rows
from pdmbrl.stages.shared.returns import RETURN_SPAN
from pdmbrl.stages.stage import Parts

# Where units keep to states of their own, as patients do, the codes would stand for those.
_MOST_SPREAD_BETWEEN = 0.4
# Spare codes keep two behaviours from having to share one.
_CODES, _CODE_SIZE = 8, 2.0
# To make the codes differ, this much of a miss is forgiven the one that a unit's mean state points to.
_HEAD_START = 0.007
_ROWS_TO_ASSIGN, _ROWS_TO_JUDGE, _ROWS_PER_UNCODED = 32, 128, 8
# Of the rounds, before the test.
_SORTING_SHARE = 0.4
# The logs are mixed if every code fits this share of the units clearly worse than their own does.
_LEAST_MISFIT_SHARE, _NEARLY, _NEGLIGIBLE_MISS = 0.08, 1.1, 0.02
# The shares of good units that count as closely cloned, and of episodes that count as good.
_CLOSE_SHARE, _GOOD_SHARE, _MISS_OCTAVES = 0.25, 0.3, (-9.0, 1.0)
# What a unit counts for if it is not closely cloned, and the lead of a return that is only just good.
_LEAST_WEIGHT, _TIED_LEAD = 0.08, 0.15
_COUNT_WEIGHT, _CLEAR_OF_NOISE = 0.5, 3.5


def mixture_requests(share: float) -> list[Request]:
    return [
        Request("overlap", 0.05 * share),
        Request("mixture", 0.15 * share),
        Request("close_clones", 0.2 * share, rounds=7),
        Request("good_episodes", 0.2 * share, rounds=12),
        Request("behaviours", 0.4 * share),
    ]


@dataclass(frozen=True)
class Mixture:
    """From the clone's `initial` network and what makes its objective. Each answer is kept for a resume."""

    gate: Gate[Records]
    earlier: Parts
    initial: EnsembleMLP
    objective_of: Callable[[Records], Objective]

    @cached_property
    def cloning(self) -> Objective:
        return self.objective_of(self.gate.records)

    def is_called_for(self) -> bool:
        """Whether episodes have the steps to tell a behaviour by, and pass through much the same states."""
        return bool(self._once("overlap", "is_called_for", self._is_called_for))

    def fit(self, recipe: NetworkRecipe) -> tuple[EnsembleMLP, bool]:
        """The clone's network, and whether the logs are mixed."""
        journal = self.earlier.given.journal("prior")
        fitter = trainer(self.gate, "prior", recipe, self.earlier, self._network.weights.numel())
        turn = Turn(_SORTING_SHARE, lambda: self._objective(self._coded if self._is_mixed else _uncoded))
        fitter.fit(self._network, self._objective(self._mostly_coded), journal, turn=turn)
        blend = self._once("behaviours", "blend", self._blend)
        return _fixed_at(self._network, blend), self._is_mixed

    @cached_property
    def _is_mixed(self) -> bool:
        return bool(self._once("mixture", "is_mixed", self._codes_differ))

    def _once(self, checkpoint: str, key: str, ask: Callable[[], Any]) -> Any:
        return self.earlier.given.journal(checkpoint).once(lambda: {key: ask()})[key]

    @property
    def _world(self) -> Simulator:
        return self.earlier.release.simulator

    @cached_property
    def _network(self) -> EnsembleMLP:
        inputs, *_, outputs = self.initial.sizes
        return self.initial.resized(inputs + _CODES, outputs)

    @cached_property
    def _directions(self) -> Tensor:
        """[states, codes], of length one."""
        generator = torch.Generator().manual_seed(self.earlier.given.seed)
        directions = torch.randn(self._world.schema.state_width, _CODES, generator=generator)
        return torch.nn.functional.normalize(directions, dim=0).to(self._world.device)

    def _distances(self, states: Tensor, actions: Tensor) -> Tensor:
        """[units, rows, ...] -> [units, codes, rows]: of each code's actions from the logged ones."""
        codes = torch.arange(_CODES, device=states.device).expand(len(states), -1)
        inputs = _with_codes(states[:, None].expand(-1, _CODES, -1, -1), codes)
        outputs = self._network(inputs.flatten(0, 2), torch.float32)[0].unflatten(0, inputs.shape[:3])
        return torch.mean((outputs.tanh() - actions[:, None]).abs(), 3)

    def _objective(self, with_codes: Callable[[Tensor, Tensor], Tensor]) -> Objective | Fetched:
        """`with_codes` gives the inputs from the states and actions, each [units, rows, ...]."""

        def objective_of(records: Records) -> Objective:
            cloning = self.cloning if records is self.gate.records else self.objective_of(records)

            def examples(rows: Indices) -> tuple[Tensor, Tensor]:
                states, actions = cloning.gather(rows)
                return with_codes(states, actions), actions

            return replace(cloning, gather=examples)

        return self.gate.records.objective(objective_of)

    def _mostly_coded(self, states: Tensor, actions: Tensor) -> Tensor:
        inputs = self._coded(states, actions)
        inputs[:, 1::_ROWS_PER_UNCODED, -_CODES:] = 0.0
        return inputs

    def _coded(self, states: Tensor, actions: Tensor) -> Tensor:
        some = slice(None, None, max(1, states.shape[1] // _ROWS_TO_ASSIGN))
        pointed_to = torch.nn.functional.one_hot((states.mean(1) @ self._directions).argmax(1), _CODES)
        misses = self._distances(states[:, some], actions[:, some]).mean(2) - _HEAD_START * pointed_to
        return _with_codes(states, misses.argmin(1))

    def _judged_rows(self, mechanism: str) -> Iterator[Indices]:
        """Of every unit, in their order, in blocks [units, rows]."""
        rng, count = self.gate.randomness.generator(f"{mechanism}_rows"), self.earlier.rows(_ROWS_TO_JUDGE)
        return drawn_rows(self.gate.records.steps(), count, rng, self._world.step_width)

    def _is_called_for(self) -> bool:
        if self.earlier.rows(_ROWS_TO_ASSIGN) < _ROWS_TO_ASSIGN:  # The codes would learn each unit's chance.
            return False
        shares = [
            states.mean(1).square().sum(1) / states.square().sum(2).mean(1)
            for states, _ in map(self.cloning.gather, self._judged_rows("overlap"))
        ]
        votes = torch.cat(shares)[:, None].double().cpu().numpy()
        return bool(self.gate.mean("overlap", [votes], 1.0)[0] < _MOST_SPREAD_BETWEEN)

    def _codes_differ(self) -> bool:
        bound = math.sqrt(_CODES)
        misfits = self.gate.mean("mixture", map(self._misfits, self._judged_rows("mixture")), bound)
        return bool(misfits.min() - 2 * self.gate.mean_noise("mixture", bound) > _LEAST_MISFIT_SHARE)

    def _misfits(self, rows: Indices) -> Floats:
        """[units, codes]: 1 where a code fits a unit clearly worse than its own does, and -1 where better.

        Its earlier steps choose its own code, and its later ones judge. On the same steps, the chance of a
        short episode would pass for a behaviour.
        """
        distances, half = self._distances(*self.cloning.gather(rows)), rows.shape[1] // 2
        is_later = torch.from_numpy(rows > rows[:, half - 1, None]).to(distances.device)
        misses = distances.masked_fill(~is_later[:, None], torch.nan).nanmean(2)
        own = misses.gather(1, distances[..., :half].mean(2).argmin(1, keepdim=True))
        worse, better = (
            one > _NEARLY * other + _NEGLIGIBLE_MISS for one, other in ((misses, own), (own, misses))
        )
        votes: Floats = (worse.double() - better.double()).cpu().numpy()
        return votes

    def _blend(self) -> list[float]:
        """Each code's weight. In mixed logs it is all on the one with the most `_merits`."""
        if not self._is_mixed:
            return [0.0] * _CODES
        examples, gate = map(self.cloning.gather, self._judged_rows("behaviours")), self.gate
        found = torch.cat([self._distances(*block).mean(2) for block in examples])
        misses = found.nan_to_num(2.0).clamp(min=1e-6).double().cpu().numpy()
        units, bound = np.arange(len(misses)), math.hypot(_COUNT_WEIGHT, 1)
        votes = np.column_stack([np.full(len(units), _COUNT_WEIGHT), self._merits(misses.min(1))])
        counts, merits = gate.tally("behaviours", units, misses.argmin(1), votes, _CODES, bound).T
        is_used = (counts > _CLEAR_OF_NOISE * gate.tally_noise("behaviours", bound)) | (
            counts == counts.max()
        )
        blend: list[float] = np.eye(_CODES)[np.where(is_used, merits, -np.inf).argmax()].tolist()
        return blend

    def _merits(self, misses: Floats) -> Floats:
        """[count], within 1. A unit's return says most of what the clone earns where the clone is close."""
        records, gate, octaves = self.gate.records, self.gate, np.log2(misses)
        data, scale = records.data, float(self._world.targets.scale[-1])
        # An episode that is cut short would have gone on as it went.
        horizon = max(self._world.horizon, 1)
        ends = data.terminated[data.last_rows]
        worths = np.arcsinh(records.returns * np.where(ends, 1, horizon / data.lengths) / scale)
        good = quantile(worths, records.episode_units, 1 - _GOOD_SHARE, RETURN_SPAN, gate, "good_episodes")
        is_tied = np.abs(worths - good) < np.ptp(RETURN_SPAN) / 2 ** gate.plans["good_episodes"].rounds
        leads = np.where(is_tied, _TIED_LEAD, ((worths > good) - _GOOD_SHARE) / (1 - _GOOD_SHARE))
        leads = records.unit_means(leads)
        # Among the good ones, or a poor behaviour that is easy to clone would set the standard.
        leading = np.flatnonzero(leads > 0)
        close = quantile(octaves[leading], leading, _CLOSE_SHARE, _MISS_OCTAVES, gate, "close_clones")
        merits: Floats = leads * (_LEAST_WEIGHT + (1 - _LEAST_WEIGHT) / (1 + 2 ** (8 * (octaves - close))))
        return merits


def _uncoded(states: Tensor, _actions: Tensor) -> Tensor:
    return torch.nn.functional.pad(states, (0, _CODES))


def _with_codes(states: Tensor, codes: Tensor) -> Tensor:
    """[..., rows, states] and [...] -> [..., rows, states + codes]"""
    marks = _CODE_SIZE * torch.nn.functional.one_hot(codes, _CODES)
    return torch.cat([states, marks[..., None, :].expand(*states.shape[:-1], -1)], -1)


def _fixed_at(network: EnsembleMLP, blend: list[float]) -> EnsembleMLP:
    """Without the codes as inputs: the part of that `blend` of them goes into the first biases."""
    states = network.sizes[0] - _CODES
    fixed = network.resized(states, network.sizes[-1])
    of_codes = network.layers(network.weights)[0][0][:, states:]
    fixed.layers(fixed.weights)[0][1].add_(of_codes.new_tensor([[blend]]) @ of_codes, alpha=_CODE_SIZE)
    return fixed
