"""What a run releases in place of the data: a simulator, a behaviour policy and findings."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn

from pdmbrl.models.encoder import Encoder
from pdmbrl.models.model_error import ModelError
from pdmbrl.models.parts import Part
from pdmbrl.models.prior import BehaviourPrior
from pdmbrl.models.scalers import ActionBox
from pdmbrl.models.world import Simulator


@dataclass(frozen=True, eq=False)
class BehaviourPolicy:
    """The policy that made the logs, as far as it was cloned."""

    encoder: Encoder
    coder: ActionBox
    clone: BehaviourPrior | None = None
    action_power: float = 0.0
    """The noised mean square of the logged actions, in half-ranges; 0 where it was not measured."""
    is_mixed: bool = False
    """Whether the logs hold several behaviours, of which the clone follows one."""

    @torch.no_grad()
    def choices(self, observations: Tensor) -> Tensor:
        """[rows, choice_dim]. Where there is no clone: the middle of the bounds, and even odds."""
        if self.clone is None:
            return observations.new_zeros(len(observations), self.encoder.schema.choice_dim)
        choices: Tensor = self.clone(self.encoder(observations))
        return choices

    def actions(self, observations: Tensor) -> Tensor:
        """The most likely ones, [rows, act]."""
        return self.coder.restore(self.choices(observations))


@dataclass(frozen=True, eq=False)
class Findings(Mapping[str, Part]):
    """By its stage's name, each part that is of neither the simulator nor the behaviour policy."""

    parts: Mapping[str, Part] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Part:
        return self.parts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.parts)

    def __len__(self) -> int:
        return len(self.parts)

    @property
    def error(self) -> ModelError | None:
        """Of the simulator. None where it was not measured, or where noise drowned the measurement."""
        values = self.get("model_error", Part()).values
        return ModelError.model_validate(values) if values else None


@dataclass(frozen=True, eq=False)
class Release:
    simulator: Simulator
    behaviour: BehaviourPolicy
    findings: Findings = field(default_factory=Findings)

    def simulating(self, **changes: Any) -> "Release":
        """With these fields of the simulator changed."""
        return replace(self, simulator=replace(self.simulator, **changes))

    def to(self, device: torch.device) -> "Release":
        """With copies of the networks there. The findings stay on the CPU."""
        if device == self.simulator.device:
            return self
        copies: dict[int, Any] = {}

        def moved(part: Simulator | BehaviourPolicy) -> dict[str, Any]:
            own = ((name, getattr(part, name)) for name in part.__dataclass_fields__)
            return {k: deepcopy(v, copies).to(device) for k, v in own if isinstance(v, nn.Module | Tensor)}

        behaviour = replace(self.behaviour, **moved(self.behaviour))
        return replace(self.simulating(**moved(self.simulator)), behaviour=behaviour)
