"""Experience from the world model, penalised for the model's uncertainty."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from pdmbrl.config.recipe import PolicyRecipe
from pdmbrl.models.policy import Policy
from pdmbrl.models.uncertainty import UNCERTAINTIES
from pdmbrl.models.world import Step, WorldModel
from pdmbrl.policy.learner import Batch
from pdmbrl.policy.rewards import RewardScale

Starts = Callable[[int, torch.Generator], Tensor]


class Rollouts:
    """Parallel episodes in the model, which carry on from one `collect` to the next."""

    def __init__(
        self,
        world: WorldModel,
        policy: Policy,
        recipe: PolicyRecipe,
        reward: RewardScale,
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
        self._usual_uncertainty = (
            self._measure_usual_uncertainty() if recipe.halt or recipe.penalty_units == "relative" else 1.0
        )
        self._halting_uncertainty = recipe.halt * self._usual_uncertainty if recipe.halt else math.inf

    def state(self) -> dict[str, Tensor]:
        return {"observations": self.observations, "steps_left": self.steps_left}

    @torch.no_grad()
    def collect(self) -> tuple[Batch, dict[str, Tensor]]:
        """The next `rollout_steps` steps, and means for the log."""
        world, recipe = self.world, self.recipe
        shape = (recipe.rollout_steps, recipe.rollouts, world.spaces.action_dim)
        noises = torch.randn(shape, generator=self.generator, device=world.device)
        record = []
        for noise in noises:
            states = world.observations(self.observations)
            actor_actions = self.policy.actor_actions(states, noise, world.products)
            actions = self.policy.act(states, actor_actions, world.products)
            step = world.step(self.observations, actions, self.generator, recipe.sampling, recipe.model_noise)
            uncertainty = self._uncertainty(step)
            ended = (
                step.terminated | (uncertainty > self._halting_uncertainty) | (self.steps_left.sub_(1) == 0)
            )
            record.append(
                (
                    states,
                    actor_actions,
                    step.rewards,
                    uncertainty,
                    step.terminated,
                    ended,
                    step.next_observations,
                )
            )
            fresh = self.starts(recipe.rollouts, self.generator)
            torch.where(ended[:, None], fresh, step.next_observations, out=self.observations)
            self.steps_left.masked_fill_(ended, recipe.rollout_length)
        states, actor_actions, rewards, uncertainty, terminated, ended, next_observations = map(
            torch.stack, zip(*record, strict=True)
        )
        halted = (uncertainty > self._halting_uncertainty) & ~terminated
        weight = recipe.penalty_weight * (1.0 if recipe.penalty_units == "task" else self.reward.scale)
        weight /= self._usual_uncertainty if recipe.penalty_units == "relative" else 1.0
        # A halted episode is taken to earn little for ever after, and never more than a terminated one.
        shortfall = (
            min(0.0, self.reward.centre - 2 * self.reward.scale) * recipe.discount / (1 - recipe.discount)
        )
        ceiling = (
            math.inf if recipe.ceiling is None else self.reward.centre + recipe.ceiling * self.reward.scale
        )
        penalised = (
            rewards.clamp(max=ceiling)
            - weight * uncertainty.clamp(max=self._halting_uncertainty)
            + shortfall * halted
        )
        stopped = terminated | halted
        standardised = self.reward.standardised(penalised, stopped, recipe.discount)
        batch = Batch(
            states,
            noises,
            actor_actions,
            standardised,
            recipe.discount * ~stopped,
            ended,
            world.observations(next_observations),
        )
        means = {
            "model_reward": rewards,
            "uncertainty": uncertainty,
            "termination_rate": terminated,
            "halting_rate": halted,
        }
        return batch, {name: values.float().mean() for name, values in means.items()}

    def _uncertainty(self, step: Step) -> Tensor:
        means, deviations = step.means, step.deviations
        if self.recipe.penalty_units == "task":
            means, deviations = means * self.world.targets.scale, deviations * self.world.targets.scale
        return UNCERTAINTIES[self.recipe.penalty](means, deviations)

    def _measure_usual_uncertainty(self) -> float:
        """The uncertainty that nine steps in ten of the noised prior stay under."""
        step = self.world.step(*self.world.wander(128, 128, self.generator), self.generator)
        return max(float(self._uncertainty(step).quantile(0.9)), 1e-9)
