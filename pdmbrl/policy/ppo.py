"""A small correction to the behaviour prior, by proximal policy optimisation in the model.

Near the prior one action changes the return so little that SAC's critics cannot resolve it, and their
gradient is mostly noise. Model steps are cheap enough to measure that gradient from returns directly.
"""

import math

import torch
from torch import Tensor

from pdmbrl.common.compute import Compute
from pdmbrl.config.recipe import PolicyRecipe
from pdmbrl.nets.mlp import EnsembleMLP
from pdmbrl.policy.learner import Learner
from pdmbrl.policy.rollouts import Batch

_CLIP, _TRACE_DECAY, _EPOCHS = 0.2, 0.95, 2
# The share of training for which the actor waits for the critic.
_WARM_UP = 0.08


class Ppo:
    """The actor's deviation is fixed at `recipe.exploration`, to keep actions as noisy as logged ones."""

    def __init__(self, states: int, choices: int, recipe: PolicyRecipe, compute: Compute, seed: int) -> None:
        self.recipe, self._choices = recipe, choices
        initial = torch.Generator().manual_seed(seed)
        self.actor = EnsembleMLP(1, (states, *recipe.hidden, 2 * choices), "silu", initial, 0.01)
        weight, bias = self.actor.layers(self.actor.weights)[-1]
        weight[..., choices:], bias[..., choices:] = 0.0, math.log(recipe.exploration)
        critic = EnsembleMLP(1, (states, *recipe.hidden, 1), "silu", initial, 0.1)
        self._actor, self._critic = (
            Learner(network.to(compute.device), compute.dtype) for network in (self.actor, critic)
        )
        self.updates_per_batch = _EPOCHS * math.ceil(
            recipe.rollouts * recipe.rollout_steps / recipe.batch_size
        )

    def state(self) -> dict[str, Tensor]:
        return self._actor.state("actor") | self._critic.state("critic")

    @torch.no_grad()
    def learn(self, batch: Batch, updates: range, generator: torch.Generator) -> dict[str, Tensor]:
        recipe, size = self.recipe, batch.states.shape[-1]
        # The critic gives a reward a step, so that its outputs are of order one.
        steps = 1 / (1 - recipe.discount)
        values, following = (
            steps * self._output(self._critic, states)[..., 0] for states in (batch.states, batch.following)
        )
        gains = advantages(
            batch.gains + batch.discounts * following - values, batch.ended, recipe.discount * _TRACE_DECAY
        )
        drawn = (
            self._output(self._actor, batch.states)[..., : self._choices] + recipe.exploration * batch.noise
        )
        extras = [
            (values + gains) / steps,
            (gains - gains.mean()) / (gains.std(correction=0) + 1e-8),
            batch.noise.square().sum(-1),
        ]
        table = torch.cat([batch.states, drawn, torch.stack(extras, -1)], -1).flatten(0, 1)
        orders = (
            torch.randperm(len(table), generator=generator, device=table.device) for _ in range(_EPOCHS)
        )
        minibatches = (rows for order in orders for rows in order.split(recipe.batch_size))
        for update, rows in zip(updates, minibatches, strict=False):
            states, drawn, goals, advantage, misfit = table.index_select(0, rows).split(
                [size, self._choices, 1, 1, 1], 1
            )
            pace = recipe.pace(update)
            valuing = self._critic.run(states)
            self._critic.descend(
                valuing, valuing.outputs.sub_(goals).div_(len(rows)), pace * recipe.critic_learning_rate
            )
            if update >= _WARM_UP * recipe.updates:
                acting = self._actor.run(states)
                means, log_deviations = acting.outputs[0].chunk(2, 1)
                means.copy_(self.actor_gradient(means, drawn, advantage, misfit))
                log_deviations.zero_()
                self._actor.descend(acting, acting.outputs, pace * recipe.actor_learning_rate)
        return {"value": values.mean()}

    def actor_gradient(self, means: Tensor, drawn: Tensor, advantage: Tensor, misfit: Tensor) -> Tensor:
        """Of the clipped surrogate loss plus the anchor, by `means` [rows, choices].

        advantage, and misfit (the squared noise with which `drawn` was drawn): [rows, 1].
        """
        errors = (drawn - means) / self.recipe.exploration
        ratios = (0.5 * (misfit - errors.square().sum(1, keepdim=True))).clamp_(max=2.0).exp_()
        unclipped = torch.where(advantage > 0, ratios < 1 + _CLIP, ratios > 1 - _CLIP)
        pull = advantage * ratios * unclipped / self.recipe.exploration
        return (2 * self.recipe.anchor * self.recipe.reach**2 * means - pull * errors) / len(means)

    @staticmethod
    def _output(learner: Learner, states: Tensor) -> Tensor:
        """[time, rollouts, obs] -> [time, rollouts, out]"""
        outputs = learner.run(states.flatten(0, 1), taped=False).outputs[0]
        return torch.unflatten(outputs, 0, states.shape[:2])


def advantages(errors: Tensor, ended: Tensor, decay: float) -> Tensor:
    """Generalised advantage estimates from one-step `errors` [time, rollouts], in place."""
    for time in range(len(errors) - 2, -1, -1):
        errors[time] += decay * errors[time + 1] * ~ended[time]
    return errors
