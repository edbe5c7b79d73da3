"""Learning from the logs themselves which departures from the prior put off a fall.

A fall is set in motion long before it happens, and no private model is true over so many steps. But logged
actions scatter around the prior's, and each one's real sequel is in the logs. So one network learns how long
a state lasts, and a second regresses each step's advantage on its action's departure from the prior. That
slope is a natural policy gradient (Kakade, 2001), along which one short step is taken.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pdmbrl.config.recipe import NetworkRecipe, SteadyingRecipe
from pdmbrl.models.policy import LOG_DEVIATION_RANGE
from pdmbrl.models.steadying import LARGEST_REACH, Steadying
from pdmbrl.nets.mlp import EnsembleMLP
from pdmbrl.privacy.gate import Gate
from pdmbrl.privacy.statistics import Floats
from pdmbrl.privacy.units import Indices
from pdmbrl.privacy.updates import Objective
from pdmbrl.world.lending import Borrower
from pdmbrl.world.records import Gather, drawn_rows, on_device
from pdmbrl.world.returns import returns_to_go
from pdmbrl.world.trust import held_out_rows, tally, vote

# Where some logged episodes last, the falls come from the logs' own scatter, which a clone does not share.
_LEAST_FALLING_SHARE = 0.85
# A last reward of more than this many usual ones marks a goal, and not a fall.
_GOAL_REWARD = 5.0
# Shares of the horizon: how far a value looks ahead, and how far an advantage follows the logged steps.
_FORESIGHT, _TRACE, _FEWEST_STEPS = 0.3, 0.033, 3
# The risks of a fall lie between 0 and 1. These keep both networks' outputs of order one.
_RISK_CENTRE, _RISK_SPREAD, _SLOPE_UNIT = 0.6, 0.2, 0.1
_LARGEST_ADVANTAGE = 3.0
# The largest correction, as a share of the logged actions' scatter. The scatter averages out over a few steps
# and a correction does not, so the logs vouch for no more. A slope of the usual size nearly reaches it.
_REACH, _GAIN = 0.125, 1.25
_LEAST_CORRELATION, _CLEAR_OF_NOISE, _CHECKED_ROWS = 0.03, 3.0, 64
# The middle and the half-width of a unit's vote on the slope's size and on the scatter, in octaves.
_SLOPE_OCTAVES, _SCATTER_OCTAVES = (0.0, 3.0), (-3.0, 3.0)
_BLOCK_ROWS = 16_384


@dataclass(frozen=True)
class SteadyingFitter(Borrower):
    """For a world whose prior is fitted too. Each step resumes from its checkpoint."""

    recipe: SteadyingRecipe

    def is_called_for(self) -> bool:
        """Whether nearly every episode ends in a fall, where staying up would have paid."""
        return bool(self.once("falls", lambda: {"is_called_for": self._falls_are_usual()})["is_called_for"])

    def fit(self) -> Steadying | None:
        """None unless, on steps that it was not fitted to, the correction goes with longer episodes."""
        records, held_out = self.records, held_out_rows(self.records)
        risks = self._risks()
        slope = self._trained(
            "steadying",
            self.recipe.slope,
            self.world.schema.choice_dim,
            Objective(
                records.steps(~held_out), self._departures(self._advantages(risks, _TRACE)), _slope_gradient
            ),
        )
        sizes = self.once("steadying_check", lambda: self._check(slope, risks, held_out))
        if not sizes:
            return None
        assert self.world.prior is not None
        actor = _as_actor(slope, self.world.prior.whitening, _GAIN / sizes["slope"])
        return Steadying(actor, min(_REACH * sizes["scatter"], LARGEST_REACH)).to(self.world.device)

    def _falls_are_usual(self) -> bool:
        data, world = self.records.data, self.world
        own_shares = self.records.unit_means(data.terminated[data.last_rows])
        share = float(self.gate.mean("falls", [own_shares[:, None]], 1.0)[0])
        usual_reward = float(world.targets.centre[-1])
        is_goal = world.ending is not None and float(world.ending.reward.centre) > _GOAL_REWARD * usual_reward
        return share >= _LEAST_FALLING_SHARE and usual_reward > 0 and not is_goal

    def _check(self, slope: EnsembleMLP, risks: Floats, held_out: NDArray[np.bool_]) -> dict[str, float]:
        # By whole returns, so that no fault of the risks' network can pass for an action's effect.
        gather = self._departures(self._advantages(risks, math.inf))
        rng = self.gate.randomness.generator("steadying_rows")
        blocks = drawn_rows(self.records.steps(held_out), _CHECKED_ROWS, rng, self.world)
        votes = np.concatenate([_votes(slope, gather, rows) for rows in blocks])
        return _checked_sizes(votes, self.gate)

    @cached_property
    def _decisions(self) -> Gather:
        return self.records.decisions(self.world)

    def _discount(self, share_of_horizon: float) -> float:
        return 1 - 1 / max(_FEWEST_STEPS, share_of_horizon * self.world.horizon)

    def _risks(self) -> Floats:
        """[rows]: the discounted chance of a fall, by a network that is fitted here and is not released."""
        data = self.records.data
        logged = returns_to_go(data, data.terminated.astype(np.float64), self._discount(_FORESIGHT))

        def gather(rows: Indices) -> tuple[Tensor, Tensor]:
            targets = on_device((logged[rows] - _RISK_CENTRE) / _RISK_SPREAD, self.world)
            return self._decisions(rows)[0], targets.float()[..., None]

        objective = Objective(
            self.records.steps(), gather, lambda found, wanted: (found - wanted).clamp(-1, 1)
        )
        network = self._trained("fall_risk", self.recipe.risk, 1, objective)
        blocks = np.split(np.arange(data.steps), range(_BLOCK_ROWS, data.steps, _BLOCK_ROWS))
        found = torch.cat([network(self._decisions(rows)[0], torch.float32)[0, :, 0] for rows in blocks])
        risks: Floats = _RISK_CENTRE + _RISK_SPREAD * found.double().cpu().numpy()
        return risks

    def _advantages(self, risks: Floats, trace: float) -> Floats:
        """[rows]: by how much each step, and those of its episode within the `trace`, lowered the risk."""
        data, discount = self.records.data, self._discount(_FORESIGHT)
        following = discount * np.roll(risks, -1)
        # An episode that is cut short says nothing of its last step.
        following[data.last_rows] = np.where(data.terminated[data.last_rows], 1.0, risks[data.last_rows])
        return returns_to_go(data, risks - following, discount * self._discount(trace))

    def _departures(self, advantages: Floats) -> Gather:
        """Gathers targets [units, examples, act + 1]: each action less the prior's, then its advantage."""
        prior = self.world.prior
        assert prior is not None

        def gather(rows: Indices) -> tuple[Tensor, Tensor]:
            inputs, actions = self._decisions(rows)
            usual = prior.network(inputs.flatten(0, 1), torch.float32)[0].tanh().unflatten(0, rows.shape)
            gained = on_device(advantages[rows], self.world).float()
            return inputs, torch.cat([actions - usual, gained[..., None]], -1)

        return gather

    def _trained(self, name: str, recipe: NetworkRecipe, outputs: int, objective: Objective) -> EnsembleMLP:
        sizes = (self.world.schema.state_width, *recipe.hidden, outputs)
        network = EnsembleMLP(1, sizes, "silu", torch.Generator().manual_seed(self.seed)).to(
            self.world.device
        )
        self.lender.train(name, network, recipe, objective)
        return network


def _size(values: Tensor) -> Tensor:
    """[units, examples, k] -> each unit's root mean square, [units, 1, 1]."""
    return values.square().mean((-2, -1), keepdim=True).sqrt().clamp(min=1e-9)


def _slope_gradient(outputs: Tensor, targets: Tensor) -> Tensor:
    """Of the squared miss of the advantage by the slope times the departure, at the unit's own scales."""
    departures, advantages = (part / _size(part) for part in targets.tensor_split([-1], -1))
    predicted = _SLOPE_UNIT * (outputs * departures).sum(-1, keepdim=True)
    return (predicted - advantages.clamp(-_LARGEST_ADVANTAGE, _LARGEST_ADVANTAGE)) * departures


def _votes(slope: EnsembleMLP, gather: Gather, rows: Indices) -> Floats:
    """[units, 4], each within 1: one, how well the slope foretells advantages, its size, and the scatter."""
    if not len(rows):
        return np.zeros((0, 4))
    inputs, targets = gather(rows)
    departures, advantages = targets.tensor_split([-1], -1)
    slopes = slope(inputs.flatten(0, 1), torch.float32)[0].unflatten(0, rows.shape)
    foretold = (slopes * departures).sum(-1, keepdim=True)
    agreement = (foretold / _size(foretold) * advantages / _size(advantages)).mean(1)
    correlation, size, scatter = (
        part.flatten().double().cpu().numpy() for part in (agreement, _size(slopes), _size(departures))
    )
    votes = [correlation, vote(size, *_SLOPE_OCTAVES), vote(scatter, *_SCATTER_OCTAVES)]
    return np.stack([np.ones(len(rows)), *votes], 1)


def _checked_sizes(votes: Floats, gate: Gate[object]) -> dict[str, float]:
    """The typical size of the slope and of the scatter. Nothing, if the slope foretells too little."""
    bound = math.sqrt(votes.shape[1])
    voters, correlation, size, scatter = gate.mean("steadying_check", [votes], bound)
    if correlation < _LEAST_CORRELATION + _CLEAR_OF_NOISE * gate.mean_noise("steadying_check", bound):
        return {}
    voters = max(voters, correlation)
    return {
        "slope": tally(size / voters, *_SLOPE_OCTAVES),
        "scatter": tally(scatter / voters, *_SCATTER_OCTAVES),
    }


def _as_actor(slope: EnsembleMLP, whitening: Tensor, gain: float) -> EnsembleMLP:
    """The `slope` times the `gain`, from states that are not whitened, with the least deviation."""
    size = slope.sizes[-1]
    actor = slope.resized(slope.sizes[0], 2 * size)
    layers = actor.layers(actor.weights)
    whitened = layers[0][0][:, : len(whitening)]
    whitened.copy_(whitening @ whitened)
    for part in layers[-1]:
        part.mul_(gain)
    # No weight is left at zero, which a release without checksums takes for damage.
    layers[-1][0][..., size:] = 1e-9
    layers[-1][1][..., size:] = LOG_DEVIATION_RANGE[0]
    return actor
