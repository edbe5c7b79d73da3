"""The public shape of a problem."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pdmbrl.tasks.matching import sides_of
from pdmbrl.tasks.schema import Schema
from pdmbrl.tasks.task import Task, load_task


@dataclass(frozen=True)
class Spaces:
    observation_dim: int
    action_low: tuple[float, ...]
    action_high: tuple[float, ...]
    has_reward: bool = True
    env_id: str | None = None
    env_settings: dict[str, Any] = field(default_factory=dict, hash=False)
    """What `gymnasium.make` is given beside the id."""
    reference_returns: tuple[float, float] | None = None
    """The returns that score 0 and 100, where the dataset states its own."""
    columns: Schema | None = None
    """Left out, they are numbers without names of their own."""

    @cached_property
    def schema(self) -> Schema:
        return self.columns or Schema.of_numbers(self.observation_dim, self.action_dim)

    def task(self) -> Task | None:
        if self.env_id is None:
            return None
        task = load_task(self.env_id, self.env_settings, self.reference_returns)
        return task.seen_as(*sides_of(self.schema, by_name=False), "the world model")

    def description(self) -> dict[str, Any]:
        needed = ("observation_dim", "action_low", "action_high", "has_reward", "env_id")
        optional = {
            "env_settings": self.env_settings,
            "reference_returns": self.reference_returns,
            "columns": self.columns and self.columns.to_json(),
        }
        return {key: getattr(self, key) for key in needed} | {k: v for k, v in optional.items() if v}

    @property
    def action_dim(self) -> int:
        return len(self.action_low)

    @property
    def target_dim(self) -> int:
        return self.observation_dim + self.has_reward

    @property
    def dynamics_sizes(self) -> tuple[int, int]:
        return dynamics_sizes(self.schema, self.has_reward)


def dynamics_sizes(schema: Schema, has_reward: bool) -> tuple[int, int]:
    """A member's inputs, and its outputs: a mean and a log-variance for each target, then the categories'."""
    targets = len(schema.observations) + has_reward
    return schema.state_width + schema.action_width, 2 * targets + schema.category_outputs
