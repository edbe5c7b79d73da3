"""What the logs show of the limited columns: what each adds up to, and what a departure does to that."""

import math
from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from pdmbrl.config.limit_keys import MAX_LIMITED_COLUMNS
from pdmbrl.models.improvement import by_block, regressors
from pdmbrl.models.parts import Part
from pdmbrl.runs.stored import Stored, Text
from pdmbrl.tasks.schema import Schema

# An action answers for the column's values in this many steps, its own among them.
WINDOW = 50
# Their covariance is stored whole.
MOST_COEFFICIENTS = 512
# Far past what any run gives, and short of where float32 would overflow.
_LARGEST = 1e30

_Size = Annotated[float, Field(ge=0, lt=_LARGEST)]


class LoggedTotal(Stored):
    """Noised: what a column adds up to in a logged episode, on average, and the error of that."""

    mean: Annotated[float, Field(gt=-_LARGEST, lt=_LARGEST)]
    error: _Size
    clipped_at: _Size
    is_seen: bool
    """Whether enough units have a value to show how large those are. If not, they were clipped at a guess."""


class _Values(Stored):
    """Where the noise hid everything, the part has its `columns` alone."""

    columns: Annotated[list[Text], Field(min_length=1, max_length=MAX_LIMITED_COLUMNS)]
    length: _Size = 0.0
    totals: list[LoggedTotal] = Field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Costs:
    """The part of the stage `costs`: for each column, a regression of its later values on a step's departure.

    Its coefficients are slopes [features, choice_dim], flattened, and then one curvature for each amount.

    Attributes:
        length: The steps of an average logged episode.
        projection: [regressors, features]
        calibration: [regressors, choice_dim]. With `spreads` [amounts], as in an `Improvement`.
        shape: [3, amounts], as `bends` takes it.
        directions: [coefficients, coefficients]: the eigenvectors of the regressors' second moments, in
            which the errors are independent. `sizes` [coefficients] are the eigenvalues.
        measured: [columns, coefficients], unbiased, with the `errors` in each of those directions.
        shrunk: Likewise, but drawn towards 0 as far as chance and noise could have made them.
    """

    schema: Schema
    names: list[str]
    length: float
    totals: list[LoggedTotal]
    projection: Tensor
    calibration: Tensor
    spreads: Tensor
    shape: Tensor
    directions: Tensor
    sizes: Tensor
    measured: Tensor
    errors: Tensor
    shrunk: Tensor

    @classmethod
    def of(cls, schema: Schema, part: Part, device: torch.device | None = None) -> "Costs | None":
        """None if the `part` measured nothing. It may be a stranger's, and raises ValueError if unusable."""
        stated, choices = _Values.model_validate(part.values), schema.choice_dim
        if not part.tensors:
            return None
        if len(stated.totals) != len(stated.columns):
            raise ValueError("its costs do not have one total for each column")
        inputs, amounts = 1 + schema.state_width + choices, len(schema.continuous_actions)
        features = part.tensors.get("projection", torch.zeros(0)).numel() // inputs
        if not 0 < features * choices <= MOST_COEFFICIENTS:
            raise ValueError("it holds no projection of the costs' features")
        count = features * choices + amounts
        shapes = {
            "projection": (inputs, features),
            "calibration": (inputs, choices),
            "spreads": (amounts,),
            "shape": (3, amounts),
            "directions": (count, count),
            "sizes": (count,),
            **dict.fromkeys(("measured", "errors", "shrunk"), (len(stated.totals), count)),
        }
        tensors = {
            name: part.tensor(name, *shape).to(device, torch.float64) for name, shape in shapes.items()
        }
        if not all((tensor.abs() < _LARGEST).all() for tensor in tensors.values()):
            raise ValueError("its costs are too large to compute with")
        if (torch.cat([tensors["spreads"], tensors["sizes"], tensors["shape"][2]]) <= 0).any():
            raise ValueError("a scale of its costs is not positive")
        return cls(schema, stated.columns, stated.length, stated.totals, **tensors)

    def departure(self, encoded: Tensor, clone: Tensor, choices: Tensor) -> Tensor:
        """[coefficients]: the regressors' mean, were these `choices` taken at the `encoded` states."""
        features, terms, squares = self._regressors(encoded, clone, choices)
        return torch.cat([(features.T @ terms / len(terms)).flatten(), squares.mean(0)])

    def changes(self, encoded: Tensor, clone: Tensor, choices: Tensor) -> Tensor:
        """[rows, columns]: what each of these `choices` adds to the columns, by the shrunk fit."""
        features, terms, squares = self._regressors(encoded, clone, choices)
        slopes, of_bends = self.shrunk.split([features.shape[1] * terms.shape[1], squares.shape[1]], 1)
        by_feature = slopes.unflatten(1, (features.shape[1], -1))
        found: Tensor = torch.einsum("rf,cfa,ra->rc", features, by_feature, terms) + squares @ of_bends.T
        return found

    def _regressors(self, encoded: Tensor, clone: Tensor, choices: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each [rows, ...]: the features, the choices' departures, and the amounts' bends."""
        inputs = regressors(encoded, clone, self.schema).double()
        shifts, *scores = by_block(inputs @ self.calibration, self.schema)
        amounts, *groups = by_block(choices, self.schema)
        moved = (amounts - by_block(clone, self.schema)[0] - shifts) / self.spreads
        terms = [(taken > 0).double() - own.softmax(-1) for taken, own in zip(groups, scores, strict=True)]
        return inputs @ self.projection, torch.cat([moved, *terms], -1), bends(moved, self.shape)

    def effect_sizes(self) -> Tensor:
        """[columns]: the root mean square, over the logged steps, of what their departures did to each."""
        return ((self.shrunk @ self.directions).square() @ self.sizes).sqrt()

    def distance(self, departure: Tensor) -> float:
        """How far a `departure` goes, where a logged step's is about 1 in each direction."""
        return math.sqrt(((departure @ self.directions).square() / self.sizes).sum())

    def slopes_and_curvatures(self, coefficients: Tensor) -> tuple[Tensor, Tensor]:
        """[regressors, choice_dim] and [amounts]: they multiply a departure, and an amount's square."""
        features, amounts = self.projection.shape[1], len(self.spreads)
        flat, of_bends = coefficients.split([len(coefficients) - amounts, amounts])
        slopes, curvatures = self.projection @ flat.view(features, -1), of_bends / self.shape[2]
        slopes[0, :amounts] -= curvatures * self.shape[1]
        return slopes, curvatures


def bends(moved: Tensor, shape: Tensor) -> Tensor:
    """[rows, amounts]: the squares of the `moved` amounts, made white and unrelated to those in the logs.

    shape: [3, amounts]: the logged squares' mean, their slope on the amounts, and the deviation that is left.
    """
    return (moved.square() - shape[0] - shape[1] * moved) / shape[2]
