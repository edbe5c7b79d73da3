"""The clone, moved towards the actions that gained most in the logs."""

import math
from typing import Any, ClassVar, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from pdmbrl.models.categories import drawn
from pdmbrl.models.encoder import Encoder
from pdmbrl.models.parts import Part
from pdmbrl.models.tensor_checks import check_tensors
from pdmbrl.runs.stored import Stored
from pdmbrl.tasks.schema import MOST_ONE_HOT, Schema

# In spreads: of a state from its centre, and of an action from the clone's.
FURTHEST_STATE, FURTHEST_ACTION = 4.0, 4.0
# The clone's log-odds against an even chance, as regressors. A clone is often too sure of its zeros.
LOG_ODDS_SCALE, _LEAST_LOG_ODDS = 0.2, -4.0
# In a cell, the clone's chances count for this many logged steps.
_CLONE_STEPS = 2.0
# In half-ranges: the spread that logs of one exact rule seem to have.
_CLONES_ERROR = 0.04
# Of an even chance. A discrete action is untried where the clone and the calibration are both below these.
_UNTRIED_BY_CLONE, _UNTRIED_BY_CALIBRATION, _RULED_OUT = 0.025, 0.1, -1e4
# The regression holds a table of every logged step by every choice.
MOST_CHOICES = 256
# Far past what any run gives, and short of where float32 would overflow.
_MOST_FEATURES, _LARGEST_COEFFICIENT, _LARGEST_EFFECT = 128, 1e12, 1e35


def cell_column(schema: Schema) -> int | None:
    """The place of the largest category, if it has too many values to be one-hot. Each value is a cell."""
    sizes = {index: len(column.codes) for index, column in schema.categories.items()}
    return max(sizes, key=sizes.__getitem__) if max(sizes.values(), default=0) > MOST_ONE_HOT else None


def cell_weight(schema: Schema) -> float:
    """From 0 to 1: how much of the state a cell is taken to be, which is all of it for a lone column."""
    return float(len(schema.observations) ** -0.75)


def tried_spreads(spreads: Tensor) -> Tensor:
    """What is left of measured `spreads` once the clone's own error, which tries nothing, is allowed for."""
    return spreads**3 / (spreads**2 + _CLONES_ERROR**2)


def by_block(choices: Tensor, schema: Schema) -> list[Tensor]:
    """[..., choice_dim] -> the continuous actions, which may be none, and then each discrete group."""
    return list(choices.split([len(schema.continuous_actions), *schema.group_sizes], -1))


def regressors(encoded: Tensor, clone: Tensor, schema: Schema) -> Tensor:
    """[rows, 1 + state_width + choice_dim]: a one, the `encoded` states, and the `clone`'s choices there."""
    amounts, *groups = by_block(clone, schema)
    odds = [
        LOG_ODDS_SCALE * (scores + math.log(scores.shape[-1])).clamp(min=_LEAST_LOG_ODDS) for scores in groups
    ]
    columns = torch.cat([torch.ones_like(clone[:, :1]), encoded, amounts, *odds], -1)
    return columns.clamp(-FURTHEST_STATE, FURTHEST_STATE)


def is_untried(clone: Tensor, chances: Tensor) -> Tensor:
    """[rows, group], from the `clone`'s log-chances and the calibrated ones. Either alone is too sure."""
    even = 1 / chances.shape[-1]
    return (clone.exp() < _UNTRIED_BY_CLONE * even) & (chances < _UNTRIED_BY_CALIBRATION * even)


class Summary(Stored):
    """The values of the part `advantages`. See `stages.shared.shrinkage.Posterior`."""

    size: float = Field(ge=0, lt=1e150)
    error: float = Field(ge=0, lt=1e150)
    discount: float = Field(ge=0, le=1)
    evidence: float
    outlying: float = Field(ge=0, lt=1e150)
    """What an episode's rewards add up to beyond the reach of the dynamics' loss, whatever their sign."""


class Sample(NamedTuple):
    """The `choices` and their `departures` from the usual, [rows, choice_dim], and their fitted `gains`."""

    choices: Tensor
    departures: Tensor
    gains: Tensor


class Improvement(nn.Module):
    """Two linear maps from the `regressors` to [choice_dim], and perhaps a table for each cell.

    Attributes:
        calibration: The logged amounts' means less the clone's, and the logged log-odds of discrete actions.
        effects: What an action gains, in the reward's units: a discrete one, or one spread of an amount.
        rates: [choice_dim]. The spreads, or the log-odds, by which one unit of effect moves an action.
        centring: The part of the way from the clone's amounts to those means at which an amount starts.
        spreads: [continuous]. Of the logged amounts around their means, in half-ranges.
        cell_effects: [cells, choice_dim], added to the effects.
        cell_steps: [cells, discrete choices]: how often each action was taken there.
    """

    DESCRIPTION: ClassVar = {"kind": "advantages"}

    calibration: Tensor
    effects: Tensor
    rates: Tensor
    centring: Tensor
    spreads: Tensor
    cell_effects: Tensor
    cell_steps: Tensor

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self.schema, self.column = schema, cell_column(schema)
        size, continuous = schema.choice_dim, len(schema.continuous_actions)
        maps = (1 + schema.state_width + size, size)
        shapes = {
            "calibration": maps,
            "effects": maps,
            "rates": (size,),
            "centring": (),
            "spreads": (continuous,),
        }
        if self.column is not None:
            cells = len(schema.categories[self.column].codes) + 1
            shapes |= {"cell_effects": (cells, size), "cell_steps": (cells, size - continuous)}
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))

    @classmethod
    def of(cls, schema: Schema, part: Part, strength: float = 1.0) -> "Improvement":
        """From the part of the stage `advantages`. Its steps are `strength` times as long."""
        improvement = cls(schema)
        for name, buffer in improvement.named_buffers():
            buffer.copy_(part.tensor(name, *buffer.shape))
        improvement.rates *= strength
        return improvement

    def forward(self, encoder: Encoder, states: Tensor, clone: Tensor) -> Tensor:
        """The `clone`'s choices [rows, choice_dim] at `states`, improved."""
        means, chances, effects = self._fitted(encoder, states, clone)
        steps, *leads = by_block(effects * self.rates, self.schema)
        usual, *cloned = by_block(clone, self.schema)
        # The rarer an action was, the more it must gain. Where it was never tried, its effect is a guess.
        parts = [
            torch.where(is_untried(scores, own), _RULED_OUT, lead + (own + 1e-30).log())
            for lead, own, scores in zip(leads, chances, cloned, strict=True)
        ]
        if len(self.spreads):
            # Logged departures are longer too where there are more amounts.
            furthest = FURTHEST_ACTION * len(self.spreads) ** 0.25
            steps = steps / (steps.square().sum(-1, keepdim=True).sqrt() / furthest).clamp(min=1)
            parts.insert(0, usual + self.centring * (means - usual) + steps * tried_spreads(self.spreads))
        return torch.cat(parts, -1)

    def sample(self, encoder: Encoder, states: Tensor, clone: Tensor, generator: torch.Generator) -> Sample:
        """Choices as the logged behaviour would draw them at `states`."""
        means, chances, effects = self._fitted(encoder, states, clone)
        normal = torch.randn(means.shape, generator=generator, device=means.device)
        amounts = (means + self.spreads * normal).clamp(-1, 1)
        taken = [nn.functional.one_hot(drawn(own, generator), own.shape[1]).float() for own in chances]
        departures = torch.cat([(amounts - means) / self.spreads, *map(torch.sub, taken, chances)], -1)
        return Sample(torch.cat([amounts, *taken], -1), departures, (departures * effects).sum(-1))

    def _fitted(self, encoder: Encoder, states: Tensor, clone: Tensor) -> tuple[Tensor, list[Tensor], Tensor]:
        """The logged amounts' means, the chances in each discrete group, and the effects."""
        inputs = regressors(encoder(states), clone, self.schema)
        shifts, *scores = by_block(inputs @ self.calibration, self.schema)
        means = by_block(clone, self.schema)[0] + shifts
        chances, effects = [own.softmax(-1) for own in scores], inputs @ self.effects
        if self.column is not None:
            cells = encoder.places(states, self.column)
            effects = effects + self.cell_effects[cells]
            seen = self.cell_steps[cells].split(self.schema.group_sizes, -1) if chances else ()
            weight = cell_weight(self.schema)
            odds = [
                (steps + _CLONE_STEPS * own) ** weight * own ** (1 - weight)
                for steps, own in zip(seen, chances, strict=True)
            ]
            chances = [own / own.sum(-1, keepdim=True) for own in odds]
        return means, chances, effects

    def description(self) -> dict[str, Any]:
        return self.DESCRIPTION


def check_advantages(schema: Schema, part: Part) -> None:
    """Raises ValueError unless the `part`, which may be a stranger's, is one that a policy can use."""
    if schema.choice_dim > MOST_CHOICES:
        raise ValueError(f"its advantages are for more than the limit of {MOST_CHOICES} choices")
    Summary.model_validate(part.values)
    tensors = dict(part.tensors)
    projection = tensors.pop("projection", torch.zeros(0))
    check_tensors(tensors, lambda: Improvement(schema))
    if projection.shape[:-1] != tensors["effects"].shape[:1] or not 0 < projection.shape[1] <= _MOST_FEATURES:
        raise ValueError("it holds no projection of the advantages' features")
    if (tensors["spreads"] <= 0).any():
        raise ValueError("the spread of a logged action is not positive")
    effects = torch.cat([tensors[name] for name in ("effects", "cell_effects") if name in tensors])
    coefficients = [tensors[name] for name in ("calibration", "centring", "spreads")]
    coefficients += [projection, effects * tensors["rates"]]
    largest = torch.cat([each.flatten() for each in coefficients]).abs().max()
    if largest > _LARGEST_COEFFICIENT or effects.abs().max() > _LARGEST_EFFECT:
        raise ValueError("its advantages are too large to compute with")
