"""The returns of episodes that are played side by side in a world model, which may lose its way."""

import torch
from torch import Tensor

from pdmbrl.models.world import Step

# An episode is lost once it has stayed this many usual distances from the logs for some steps.
_LOST, _FURTHEST, _DISTANCE_RATE = 4.0, 12.0, 0.1
_REWARD_MEMORY = 40


class Scorecard:
    """A model's rewards mean nothing far from the logs, so a lost episode is credited with its recent ones.

    Attributes:
        playing: The episodes that go on.
        returns, lost_steps, credited: [episodes]. The last is the part of the return for the lost steps.
    """

    def __init__(self, limits: Tensor, longest: int | None = None) -> None:
        """`limits` [episodes] are in steps. After the `longest`, every episode counts as lost."""
        self.playing, self._limits, self._longest, self.time = torch.arange(len(limits)), limits, longest, 0
        self.returns, self.credited = torch.zeros(2, len(limits), dtype=torch.float64)
        self.lost_steps = torch.zeros_like(limits)
        self._distances, self._rewards = torch.ones(len(limits)), torch.zeros(len(limits))
        self._moments = torch.zeros(3, dtype=torch.float64)

    @property
    def reward_spread(self) -> float:
        """Over all the steps that were played."""
        count, total, squares = self._moments.tolist()
        return float(max(squares / count - (total / count) ** 2, 0.0) ** 0.5)

    def add(self, step: Step, distances: Tensor) -> Tensor:
        """Count a step of the episodes that are `playing`, and say which of them [rows] go on."""
        self.time += 1
        self.returns[self.playing] += step.rewards
        self._moments += torch.stack([step.rewards.double().pow(power).sum() for power in range(3)])
        self._distances = self._distances.lerp(distances.clamp(max=_FURTHEST), _DISTANCE_RATE)
        self._rewards = self._rewards.lerp(step.rewards, 1 / min(self.time, _REWARD_MEMORY))
        left = (self._limits[self.playing] - self.time) * ~step.terminated
        is_lost = (self._distances > _LOST) | (self.time == self._longest)
        lost = self.playing[is_lost]
        self.lost_steps[lost], self.credited[lost] = left[is_lost], (left * self._rewards.double())[is_lost]
        self.returns[lost] += self.credited[lost]
        goes_on = (left > 0) & ~is_lost
        self.playing, self._distances, self._rewards = (
            part[goes_on] for part in (self.playing, self._distances, self._rewards)
        )
        return goes_on
