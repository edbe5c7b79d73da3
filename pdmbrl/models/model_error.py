"""What a run measured of its world model, on logged steps that the model was not fitted to."""

import math
from statistics import fmean
from typing import Annotated

from pydantic import Field

from pdmbrl.runs.limits import MAX_DIMENSIONS
from pdmbrl.runs.stored import Stored

_Size = Annotated[float, Field(ge=0, le=1e6)]


class ModelError(Stored):
    """Mean absolute errors of one step, in spreads of what is predicted. Every value is noised.

    Attributes:
        columns: Of the change in each observation, and then of the reward, if the data has one.
        column_noise: The deviation of the privacy noise in each of those.
        action_gain: How many times larger the error is when the model is not told the logged action, but
            the clone's. At 1, the model knows nothing of what another action would do.
        action_gain_noise: The deviation of the privacy noise in its logarithm to base 2.
        logged_length: The steps of a typical logged episode, where episodes may end by themselves.
    """

    columns: Annotated[list[_Size], Field(min_length=1, max_length=MAX_DIMENSIONS + 1)]
    column_noise: _Size
    action_gain: Annotated[float, Field(gt=0, le=1e6)]
    action_gain_noise: _Size
    logged_length: _Size | None = None

    @property
    def mean(self) -> float:
        return fmean(self.columns)

    @property
    def mean_noise(self) -> float:
        """The deviation of the privacy noise in `mean`."""
        return self.column_noise / math.sqrt(len(self.columns))
