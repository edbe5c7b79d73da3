"""The policies of release e8c2dc2 that add a table of scores, by cell of similar states, to the clone's."""

from collections.abc import Mapping
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn

from pdmbrl.models.descriptions import Dimension
from pdmbrl.models.encoder import Encoder
from pdmbrl.runs.stored import Stored
from pdmbrl.tasks.schema import Schema


class _CellsDescription(Stored):
    count: Dimension
    column: Annotated[int, Field(ge=0)] | None


class Cells(nn.Module):
    """A state's cell is the value of the category `column` or, without one, the nearest of the `centres`."""

    centres: Tensor

    def __init__(self, centres: Tensor, column: int | None = None) -> None:
        """centres: [cells, state_width]. For a category, they are its codes, [values + 1, width]."""
        super().__init__()
        self.column = column
        self.register_buffer("centres", centres)

    def forward(self, encoder: Encoder, states: Tensor) -> Tensor:
        """[rows, state_dim] -> [rows]"""
        if self.column is not None:
            return encoder.places(states, self.column)
        features: Tensor = encoder(states)
        return (features @ self.centres.T - 0.5 * self.centres.square().sum(1)).argmax(1)


class Advice(nn.Module):
    """For each cell, `scores` [cells, discrete choices] to add to the prior's log-chances."""

    scores: Tensor

    def __init__(self, cells: Cells, scores: Tensor) -> None:
        super().__init__()
        self.cells = cells
        self.register_buffer("scores", scores)

    def forward(self, encoder: Encoder, states: Tensor, prior: Tensor) -> Tensor:
        """The `prior`'s choices [rows, choice_dim] at `states`, as advised."""
        size = prior.shape[1] - self.scores.shape[1]
        return torch.cat([prior[:, :size], prior[:, size:] + self.scores[self.cells(encoder, states)]], 1)

    def description(self) -> dict[str, int | None]:
        return {"count": len(self.cells.centres), "column": self.cells.column}


def blank_advice(stated: Mapping[str, Any], schema: Schema) -> Advice:
    """Ready for its tensors. Raises ValueError if it does not suit the `schema`."""
    cells, width = _CellsDescription.model_validate(stated), schema.state_width
    if not schema.action_groups:
        raise ValueError("it has cells, but no discrete action")
    if cells.column is not None:
        column = schema.categories.get(cells.column)
        if column is None or cells.count != len(column.codes) + 1:
            raise ValueError("its cells are not the values of a category")
        width = column.width
    centres, scores = torch.zeros(cells.count, width), torch.zeros(cells.count, sum(schema.group_sizes))
    return Advice(Cells(centres, cells.column), scores)
