"""A policy whose table of actions holds listed numbers exactly, which its float32 codes may not."""

import math

import torch
from torch import Tensor, nn

from pdmbrl.models.policy import Policy
from pdmbrl.tasks.codec import Codec, exact_type


def no_action(dtype: str) -> float | int | str:
    """What an export's output of this NumPy type holds where no action is allowed."""
    return "" if dtype == "object" else torch.iinfo(torch.int64).min if dtype == "int64" else math.nan


class _OwnValues(nn.Module):
    def __init__(self, policy: Policy, codecs: list[Codec], dtype: str) -> None:
        super().__init__()
        self.policy, self._codecs, self._dtype = policy, codecs, getattr(torch, dtype)
        self.register_buffer("no_action", torch.tensor(no_action(dtype), dtype=self._dtype))
        for index, codec in enumerate(codecs):
            if codec.values:
                self.register_buffer(f"codes_{index}", torch.tensor(codec.codes))
                self.register_buffer(f"values_{index}", torch.tensor(codec.own_values, dtype=self._dtype))

    def forward(self, observations: Tensor) -> Tensor:
        """[rows, state_dim] -> [rows, act]"""
        parts = list(self.policy(observations).unbind(-1))
        for index, codec in enumerate(self._codecs):
            if codec.values:
                places = (parts[index][:, None] - self.get_buffer(f"codes_{index}")).abs().argmin(-1)
                values = self.get_buffer(f"values_{index}")[places]
                parts[index] = torch.where(parts[index].isnan(), self.get_buffer("no_action"), values)
        return torch.stack([part.to(self._dtype) for part in parts], -1)


def in_own_values(policy: Policy) -> nn.Module:
    """A name stays its place, and so does a number that no type can hold beside the other columns."""
    codecs = [
        Codec(column.name) if exact_type([column.codec]) == "object" else column.codec
        for column in policy.schema.actions
    ]
    dtype = exact_type(codecs)
    return policy if dtype in ("float32", "object") else _OwnValues(policy, codecs, dtype).eval()
