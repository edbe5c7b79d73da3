"""Experience from the world model, as the rows that SAC learns from."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from pdmbrl.config.recipe import PolicyRecipe
from pdmbrl.models.policy import Policy
from pdmbrl.models.world import Step, WorldModel
from pdmbrl.policy.penalties import PENALTIES

Starts = Callable[[int, torch.Generator], Tensor]


@dataclass(frozen=True)
class RewardSignal:
    """Rewards in their own units, from the model or `learned`, and the `centre` and `scale` that standardise them."""

    centre: float
    scale: float
    learned: Callable[[Tensor, Tensor], Tensor] | None = None

    def standardised(self, rewards: Tensor, terminated: Tensor, discount: float) -> Tensor:
        """Centring lets the critics start near their answer.

        A termination is charged the centre for every step that it cuts off, so no policy changes rank.
        """
        forgone = terminated * (self.centre * discount / (1 - discount))
        return (rewards - self.centre - forgone) / self.scale


class Rollouts:
    """Parallel episodes in the model, which carry on from one `collect` to the next."""

    def __init__(
        self,
        world: WorldModel,
        policy: Policy,
        recipe: PolicyRecipe,
        reward: RewardSignal,
        starts: Starts,
        generator: torch.Generator,
    ) -> None:
        self.world, self.policy, self.recipe, self.reward = world, policy, recipe, reward
        self.starts, self.generator = starts, generator
        self.observations = starts(recipe.rollouts, generator)
        self.steps_left = torch.full((recipe.rollouts,), recipe.rollout_length, device=world.device)
        if recipe.rollout_length > recipe.rollout_steps:
            # Staggered, so that every batch of experience covers all ages of an episode.
            self.steps_left.random_(1, recipe.rollout_length + 1, generator=generator)

    def state(self) -> dict[str, Tensor]:
        return {"observations": self.observations, "steps_left": self.steps_left}

    @torch.no_grad()
    def collect(self) -> tuple[Tensor, dict[str, Tensor]]:
        """Rows [rollout_steps * rollouts, columns] as `Sac` takes them, and means for the log."""
        world, recipe = self.world, self.recipe
        shape = (recipe.rollout_steps, recipe.rollouts, world.spaces.action_dim)
        record = []
        for noise in torch.randn(shape, generator=self.generator, device=world.device):
            states = world.observations(self.observations)
            choices = self.policy.choices(states, noise, world.products)
            actions = self.policy.act(states, choices, world.products)
            step = world.step(self.observations, actions, self.generator, recipe.sampling)
            rewards = self.reward.learned(self.observations, actions) if self.reward.learned else step.rewards
            ended = step.terminated | (self.steps_left.sub_(1) == 0)
            record.append(
                (states, choices, rewards, self._doubt(step), step.terminated, ended, step.next_observations)
            )
            fresh = self.starts(recipe.rollouts, self.generator)
            torch.where(ended[:, None], fresh, step.next_observations, out=self.observations)
            self.steps_left.masked_fill_(ended, recipe.rollout_length)
        states, choices, rewards, doubt, terminated, ended, following = map(
            torch.stack, zip(*record, strict=True)
        )
        weight = recipe.penalty_weight * (
            self.reward.scale if recipe.penalty_units == "standardised" else 1.0
        )
        gains = self.reward.standardised(rewards - weight * doubt, terminated, recipe.discount)
        gains, discounts, following = several_step_returns(
            gains, recipe.discount * ~terminated, world.observations(following), ended, recipe.return_steps
        )
        rows = torch.cat([states, choices, gains[..., None], discounts[..., None], following], -1)
        means = {"model_reward": rewards, "uncertainty": doubt, "termination_rate": terminated.float()}
        return rows.flatten(0, 1), {name: values.mean() for name, values in means.items()}

    def _doubt(self, step: Step) -> Tensor:
        means, deviations = step.means, step.deviations
        if self.recipe.penalty_units == "task":
            means, deviations = means * self.world.targets.scale, deviations * self.world.targets.scale
        return PENALTIES[self.recipe.penalty](means, deviations)


def several_step_returns(
    rewards: Tensor, discounts: Tensor, following: Tensor, ended: Tensor, steps: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Stretch each transition over up to `steps` steps, but never past the end of its episode or of the record.

    rewards, discounts, ended: [time, rollouts]. following: [time, rollouts, obs].
    """
    time = torch.arange(len(rewards), device=rewards.device)[:, None].expand_as(rewards)
    last, total, factor = time, rewards, discounts
    for _ in range(steps - 1):
        goes_on = ~ended.gather(0, last) & (last + 1 < len(rewards))
        last = last + goes_on
        total = total + goes_on * factor * rewards.gather(0, last)
        factor = torch.where(goes_on, factor * discounts.gather(0, last), factor)
    return total, factor, following.gather(0, last[..., None].expand_as(following))


class ReplayBuffer:
    """The latest `capacity` rows."""

    def __init__(self, capacity: int, columns: int, device: torch.device) -> None:
        self.rows = torch.zeros(capacity, columns, device=device)
        self.added = torch.zeros((), dtype=torch.int64)

    def state(self) -> dict[str, Tensor]:
        return {"rows": self.rows, "added": self.added}

    def add(self, rows: Tensor) -> None:
        rows = rows[-len(self.rows) :]
        places = (torch.arange(len(rows)) + self.added) % len(self.rows)
        self.rows[places.to(rows.device)] = rows
        self.added += len(rows)

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        filled = min(int(self.added), len(self.rows))
        return self.rows.index_select(
            0, torch.randint(filled, (count,), generator=generator, device=self.rows.device)
        )
