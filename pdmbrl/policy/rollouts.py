"""Experience from the world model, penalised for the model's uncertainty."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from pdmbrl.config.recipe import PolicyRecipe
from pdmbrl.models.policy import Policy
from pdmbrl.models.release import Release
from pdmbrl.models.uncertainty import UNCERTAINTIES
from pdmbrl.models.wandering import action_noise, wander
from pdmbrl.models.world import Step
from pdmbrl.policy.learner import Batch
from pdmbrl.policy.rewards import RewardScale

Starts = Callable[[int, torch.Generator], Tensor]
Decisions = Callable[[int, torch.Generator], tuple[Tensor, Tensor]]

# MOBILE averages each member's value over this many next states.
_VALUE_DRAWS = 10
# An action counts as held over about ten steps.
_HOLDING_RATE = 0.1


class Rollouts:
    """Parallel episodes in the model, which carry on from one `collect` to the next."""

    def __init__(
        self,
        release: Release,
        policy: Policy,
        recipe: PolicyRecipe,
        reward: RewardScale,
        starts: Starts,
        generator: torch.Generator,
        values: Callable[[Tensor], Tensor] | None = None,
        logged: Decisions | None = None,
    ) -> None:
        """`values` are the learner's, for the penalty of that name.

        `logged` gives logged observations and actions, to a method that is not private.
        """
        self.release, world = release, release.simulator
        self.world, self.policy, self.recipe, self.reward = world, policy, recipe, reward
        self.starts, self.generator, self._values = starts, generator, values
        if recipe.wandered_starts:
            self.starts = _with_wandered(release, starts, recipe.wandered_starts, generator)
        self.observations = self.starts(recipe.rollouts, generator)
        self._held = torch.zeros(recipe.rollouts, world.schema.choice_dim, device=world.device)
        self.steps_left = torch.full((recipe.rollouts,), recipe.rollout_length, device=world.device)
        if recipe.rollout_length > recipe.rollout_steps:
            # Staggered, so that every batch of experience covers all ages of an episode.
            self.steps_left.random_(1, recipe.rollout_length + 1, generator=generator)
        is_relative = recipe.halt or recipe.penalty_units == "relative"
        self._usual_uncertainty = self._measure_usual_uncertainty(logged) if is_relative else 1.0
        self._halting_uncertainty = recipe.halt * self._usual_uncertainty if recipe.halt else math.inf

    def state(self) -> dict[str, Tensor]:
        held = {"held": self._held} if self.recipe.persistence_weight else {}
        return {"observations": self.observations, "steps_left": self.steps_left, **held}

    @torch.no_grad()
    def collect(self) -> tuple[Batch, dict[str, Tensor]]:
        """The next `rollout_steps` steps, and means for the log."""
        world, recipe = self.world, self.recipe
        shape = (recipe.rollout_steps, recipe.rollouts, world.schema.choice_dim)
        noises = torch.randn(shape, generator=self.generator, device=world.device)
        record = []
        for time, noise in enumerate(noises):
            states = world.observations(self.observations)
            actor_actions = self.policy.actor_actions(states, noise, world.products)
            actions = self.policy.act(states, actor_actions, world.products)
            step = world.step(
                self.observations, actions, self.generator, recipe.sampling, recipe.model_noise, draw=time
            )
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
                    self._penalty(step, uncertainty) + self._persistence(actor_actions, ended),
                    step.terminated,
                    ended,
                    step.next_observations,
                )
            )
            fresh = self.starts(recipe.rollouts, self.generator)
            torch.where(ended[:, None], fresh, step.next_observations, out=self.observations)
            self.steps_left.masked_fill_(ended, recipe.rollout_length)
        states, actor_actions, rewards, uncertainty, penalties, terminated, ended, next_observations = map(
            torch.stack, zip(*record, strict=True)
        )
        halted = (uncertainty > self._halting_uncertainty) & ~terminated
        shortfall = self.reward.of_failure * recipe.discount / (1 - recipe.discount)
        ceiling = (
            math.inf if recipe.ceiling is None else self.reward.centre + recipe.ceiling * self.reward.scale
        )
        penalised = rewards.clamp(max=ceiling) - penalties + shortfall * halted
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
            "penalty": penalties,
            "termination_rate": terminated,
            "halting_rate": halted,
        }
        return batch, {name: values.float().mean() for name, values in means.items()}

    def _penalty(self, step: Step, uncertainty: Tensor) -> Tensor:
        """[rows], in the reward's units."""
        recipe = self.recipe
        if recipe.penalty == "value":
            return recipe.penalty_weight * self.reward.scale * self._value_spread(step)
        weight = recipe.penalty_weight * (1.0 if recipe.penalty_units == "task" else self.reward.scale)
        weight /= self._usual_uncertainty if recipe.penalty_units == "relative" else 1.0
        return weight * uncertainty.clamp(max=self._halting_uncertainty)

    def _persistence(self, actor_actions: Tensor, ended: Tensor) -> Tensor | float:
        """[rows], in the reward's units."""
        if not self.recipe.persistence_weight:
            return 0.0
        squares = self._held.lerp_(actor_actions, _HOLDING_RATE).square().mean(1)
        self._held.masked_fill_(ended[:, None], 0.0)
        return self.recipe.persistence_weight * self.reward.scale * squares

    def _value_spread(self, step: Step) -> Tensor:
        """MOBILE's measure: the deviation, across members, of the next state's value."""
        assert self._values is not None
        world, size = self.world, self.world.observation_dim
        # One draw stands for the mean of several, which it equals where values are locally linear.
        draws = torch.randn(step.means.shape, generator=self.generator, device=world.device)
        outcomes = world.targets.restore(step.means + step.deviations * draws / math.sqrt(_VALUE_DRAWS))
        if world.schema.is_plain:
            reached = self.observations + outcomes[..., :size]
        else:
            reached = step.next_observations.repeat(len(outcomes), 1, 1)
            reached[..., :size] += (outcomes - outcomes.mean(0))[..., :size]
        states = world.observations(reached)
        values = self._values(states.flatten(0, 1)).view(len(states), -1)
        return (values - values.mean(0)).square_().sum(0).div_(max(1, len(values) - 1)).sqrt_()

    def _uncertainty(self, step: Step) -> Tensor:
        means, deviations = step.means, step.deviations
        if self.recipe.penalty_units == "task":
            means, deviations = means * self.world.targets.scale, deviations * self.world.targets.scale
        measure = "deviation" if self.recipe.penalty == "value" else self.recipe.penalty
        return UNCERTAINTIES[measure](means, deviations)

    def _measure_usual_uncertainty(self, logged: Decisions | None) -> float:
        """The uncertainty that nine steps in ten stay under: of the logs, or else of the noised prior."""
        usual = (
            logged(128 * 128, self.generator) if logged else wander(self.release, 128, 128, self.generator)
        )
        step = self.world.step(*usual, self.generator, draw=0)
        return max(float(self._uncertainty(step).quantile(0.9)), 1e-9)


def _with_wandered(release: Release, firsts: Starts, share: float, generator: torch.Generator) -> Starts:
    """Starts among states like the data's, so that a policy learns for the states that it will meet."""
    noise = action_noise(release, firsts(256, generator))
    wandered = wander(release, 256, min(200, release.simulator.horizon), generator, 0.6 * noise)[0]
    pool = torch.cat([wandered, firsts(round(len(wandered) * (1 - share) / share), generator)])
    return lambda count, generator: pool[
        torch.randint(len(pool), (count,), generator=generator, device=pool.device)
    ]
