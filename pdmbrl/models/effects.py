"""What the logs show of each discrete action, in each cell of similar states."""

import torch
from torch import Tensor, nn

from pdmbrl.models.encoder import Encoder

_CLEAR_OF_NOISE = 2.7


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
        return self.nearest(encoder(states))

    def nearest(self, features: Tensor) -> Tensor:
        return (features @ self.centres.T - 0.5 * self.centres.square().sum(1)).argmax(1)

    def description(self) -> dict[str, int | None]:
        return {"count": len(self.centres), "column": self.column}


class Effects(nn.Module):
    """Noised sums over the logged steps, by cell and discrete action, each [cells, discrete choices].

    `counts` has the steps, and `gains` by how much each did better than expected, in spreads of such gains.
    `noise` [3] has the deviation of the privacy noise in a count and in a gain, and that of one step's gain.
    """

    counts: Tensor
    gains: Tensor
    noise: Tensor

    def __init__(self, cells: Cells, choices: int) -> None:
        super().__init__()
        self.cells = cells
        self.register_buffer("counts", torch.zeros(len(cells.centres), choices))
        self.register_buffer("gains", torch.zeros(len(cells.centres), choices))
        self.register_buffer("noise", torch.zeros(3))

    def seen(self) -> Tensor:
        """The counts, with 0 for those that noise alone could give."""
        return torch.where(self.counts > _CLEAR_OF_NOISE * self.noise[0], self.counts, 0.0)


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
