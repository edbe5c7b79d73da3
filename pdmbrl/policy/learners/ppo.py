"""Proximal policy optimisation in the model. It needs no critic of actions, and many more model steps."""

import math

import torch
from torch import Tensor, nn

from pdmbrl.nets.descent import Descent
from pdmbrl.nets.mlp import EnsembleMLP
from pdmbrl.policy.learner import Batch, Learner, LearnerSetup

_CLIP, _TRACE_DECAY, _EPOCHS = 0.2, 0.95, 2
# The share of training for which the actor waits for the critic.
_WARM_UP = 0.08


class Ppo(Learner):
    """The actor's deviation is fixed at `policy.exploration`, to keep actions as noisy as logged ones."""

    keys = ("hidden", "batch_size", "actor_learning_rate", "critic_learning_rate", "exploration")

    def start(self, setup: LearnerSetup) -> nn.Module:
        recipe, compute, size = setup.recipe, setup.compute, setup.action_dim
        self.recipe, self._generator = recipe, setup.generator
        initial = torch.Generator().manual_seed(setup.seed)
        actor = EnsembleMLP(1, (setup.observation_dim, *recipe.hidden, 2 * size), "silu", initial, 0.01)
        weight, bias = actor.layers(actor.weights)[-1]
        weight[..., size:], bias[..., size:] = 0.0, math.log(recipe.exploration)
        critic = EnsembleMLP(1, (setup.observation_dim, *recipe.hidden, 1), "silu", initial, 0.1)
        self._actor, self._critic = (
            Descent(network.to(compute.device), compute.dtype) for network in (actor, critic)
        )
        self.updates_per_batch = _EPOCHS * math.ceil(
            recipe.rollouts * recipe.rollout_steps / recipe.batch_size
        )
        return actor

    def state(self) -> dict[str, Tensor]:
        return self._actor.state("actor") | self._critic.state("critic")

    def values(self, observations: Tensor) -> Tensor:
        return self._critic.run(observations, taped=False).outputs[0, :, 0] / (1 - self.recipe.discount)

    @torch.no_grad()
    def learn(self, batch: Batch, updates: range) -> dict[str, Tensor]:
        recipe, size, action_dim = self.recipe, batch.observations.shape[-1], batch.actions.shape[-1]
        # The critic gives a reward a step, so that its outputs are of order one.
        steps = 1 / (1 - recipe.discount)
        values, next_values = (
            steps * self._output(self._critic, states)[..., 0]
            for states in (batch.observations, batch.next_observations)
        )
        estimates = advantages(
            batch.rewards + batch.discounts * next_values - values,
            batch.ended,
            recipe.discount * _TRACE_DECAY,
        )
        drawn = (
            self._output(self._actor, batch.observations)[..., :action_dim] + recipe.exploration * batch.noise
        )
        extras = [
            (values + estimates) / steps,
            (estimates - estimates.mean()) / (estimates.std(correction=0) + 1e-8),
            batch.noise.square().sum(-1),
        ]
        table = torch.cat([batch.observations, drawn, torch.stack(extras, -1)], -1).flatten(0, 1)
        orders = (
            torch.randperm(len(table), generator=self._generator, device=table.device) for _ in range(_EPOCHS)
        )
        minibatches = (rows for order in orders for rows in order.split(recipe.batch_size))
        for update, rows in zip(updates, minibatches, strict=False):
            states, drawn, returns, advantage, squared_noise = table.index_select(0, rows).split(
                [size, action_dim, 1, 1, 1], 1
            )
            pace = recipe.pace(update)
            valuing = self._critic.run(states)
            self._critic.descend(
                valuing, valuing.outputs.sub_(returns).div_(len(rows)), pace * recipe.critic_learning_rate
            )
            if update >= _WARM_UP * recipe.updates:
                acting = self._actor.run(states)
                means, log_deviations = acting.outputs[0].chunk(2, 1)
                means.copy_(self.actor_gradient(means, drawn, advantage, squared_noise, update))
                log_deviations.zero_()
                self._actor.descend(acting, acting.outputs, pace * recipe.actor_learning_rate)
        return {"value": values.mean()}

    def actor_gradient(
        self, means: Tensor, drawn: Tensor, advantage: Tensor, squared_noise: Tensor, update: int = 0
    ) -> Tensor:
        """Of the clipped surrogate loss plus the anchor, by `means` [rows, act].

        advantage, and the squared_noise with which `drawn` was drawn: [rows, 1].
        """
        errors = (drawn - means) / self.recipe.exploration
        ratios = (0.5 * (squared_noise - errors.square().sum(1, keepdim=True))).clamp_(max=2.0).exp_()
        unclipped = torch.where(advantage > 0, ratios < 1 + _CLIP, ratios > 1 - _CLIP)
        pull = advantage * ratios * unclipped / self.recipe.exploration
        return (2 * self.recipe.anchor_at(update) * self.recipe.reach**2 * means - pull * errors) / len(means)

    @staticmethod
    def _output(network: Descent, states: Tensor) -> Tensor:
        """[time, rollouts, obs] -> [time, rollouts, out]"""
        outputs = network.run(states.flatten(0, 1), taped=False).outputs[0]
        return torch.unflatten(outputs, 0, states.shape[:2])


def advantages(errors: Tensor, ended: Tensor, decay: float) -> Tensor:
    """Generalised advantage estimates from one-step `errors` [time, rollouts], in place."""
    for time in range(len(errors) - 2, -1, -1):
        errors[time] += decay * errors[time + 1] * ~ended[time]
    return errors


LEARNER = Ppo
