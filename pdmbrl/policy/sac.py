"""Soft actor-critic, with its gradients written out. Tests hold them to autograd's."""

import math

import torch
from torch import Tensor

from pdmbrl.common.adam import Adam
from pdmbrl.common.compute import Compute
from pdmbrl.common.state import prefixed
from pdmbrl.config.recipe import PolicyRecipe
from pdmbrl.models.mlp import EnsembleMLP, Layer, Tape
from pdmbrl.models.policy import LOG_DEVIATION_RANGE

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class _Working:
    """A network's layers in the precision of the products, and a place for its gradient.

    The last layer stays in float32: bfloat16 cannot resolve the small differences between large values.
    """

    def __init__(self, network: EnsembleMLP, dtype: torch.dtype) -> None:
        self.network = network
        self._cast = network.weights.to(dtype)
        self.layers: list[Layer] = [*network.layers(self._cast)[:-1], network.layers(network.weights)[-1]]
        self._gradient = torch.zeros_like(network.weights)
        self._gradient_layers = network.layers(self._gradient)

    def refresh(self) -> None:
        if self._cast is not self.network.weights:
            self._cast.copy_(self.network.weights)

    def run(self, inputs: Tensor) -> tuple[Tensor, Tape]:
        return self.network.run(self.layers, inputs)

    def descend(self, adam: Adam, tape: Tape, output_gradient: Tensor, rate: float) -> None:
        self.network.weight_gradient(self.layers, tape, output_gradient, self._gradient_layers)
        adam.step(self._gradient, rate)
        self.refresh()

    def input_gradient(self, tape: Tape, output_gradient: Tensor, first: int) -> Tensor:
        """For inputs from `first` on, summed over members: [rows, inputs - first]."""
        *_, (_, _, gradient) = self.network.backward(self.layers, tape, output_gradient)
        return torch.bmm(gradient, self.layers[0][0][:, first:].mT).sum(0, dtype=torch.float32)


class Sac:
    """Twin critics as one ensemble, a tanh-Gaussian actor and a tuned temperature.

    A batch row is [state, choice, reward, discount, next state]. The discount is 0 after a termination.
    The actor's loss has `anchor` times its squared choice, which holds a correction to a prior near zero.
    """

    def __init__(self, states: int, choices: int, recipe: PolicyRecipe, compute: Compute, seed: int) -> None:
        self.recipe, self.states, self.choices = recipe, states, choices
        initial = torch.Generator().manual_seed(seed)
        self.actor = EnsembleMLP(1, (states, *recipe.hidden, 2 * choices), "relu", initial, 0.01).to(
            compute.device
        )
        self.critics = EnsembleMLP(2, (states + choices, *recipe.hidden, 1), "relu", initial, 0.1).to(
            compute.device
        )
        self.targets = EnsembleMLP(**self.critics.description()).to(compute.device)
        self.targets.weights.copy_(self.critics.weights)
        self.log_temperature = torch.full((1,), math.log(recipe.temperature), device=compute.device)
        self.mean_value = torch.zeros((), device=compute.device)
        self._actor, self._critics, self._targets = (
            _Working(network, compute.dtype) for network in (self.actor, self.critics, self.targets)
        )
        self._adams = {
            "actor": Adam(self.actor.weights),
            "critics": Adam(self.critics.weights),
            "temperature": Adam(self.log_temperature),
        }

    def state(self) -> dict[str, Tensor]:
        """The live tensors. Call `refresh` after writing to them."""
        state = {"targets": self.targets.weights}
        for name, adam in self._adams.items():
            state |= {name: adam.weights, **prefixed(f"{name}_adam", adam.state)}
        return state

    def refresh(self) -> None:
        for working in (self._actor, self._critics, self._targets):
            working.refresh()

    @torch.inference_mode()
    def update(self, batch: Tensor, noise: Tensor, pace: float = 1.0) -> None:
        """One step of critics, actor and temperature, at `pace` times their learning rates.

        batch: [rows, columns]. noise: standard normal [2 * rows, choices], for the states, then their successors.
        """
        recipe, rows, split = self.recipe, len(batch), self.states + self.choices
        temperature = self.log_temperature.exp()
        states = torch.cat([batch[:, : self.states], batch[:, split + 2 :]])
        outputs, actor_tape = self._actor.run(states)
        means, raw = outputs[0].chunk(2, 1)
        log_deviations = raw.clamp(*LOG_DEVIATION_RANGE)
        spread = log_deviations.exp().mul_(noise)
        # tanh by way of the sigmoid, which is several times quicker on some processors.
        choices = (means + spread).mul_(2).sigmoid_().mul_(2).sub_(1)
        slopes = 1 - choices * choices
        surprise = (slopes + 1e-6).log_().add_(log_deviations).addcmul_(noise, noise, value=0.5)
        entropies = surprise.sum(1).add_(self.choices * _HALF_LOG_TWO_PI)
        chosen = torch.cat([states, choices], 1)

        following = self._targets.run(chosen[rows:])[0].amin(0)[:, 0].addcmul_(entropies[rows:], temperature)
        goals = torch.addcmul(batch[:, split], batch[:, split + 1], following)
        values, tape = self._critics.run(batch[:, :split])
        errors = values.sub_(goals[:, None]).div_(rows)
        self._critics.descend(self._adams["critics"], tape, errors, pace * recipe.critic_learning_rate)

        values, tape = self._critics.run(chosen[:rows])
        first_is_lower = (values[0] <= values[1]).float()
        by_choice = self._critics.input_gradient(
            tape, torch.stack([-first_is_lower, first_is_lower - 1]), self.states
        )
        if recipe.anchor:
            by_choice.add_(choices[:rows], alpha=2 * recipe.anchor * recipe.reach**2)
        by_mean = by_choice.mul_(slopes[:rows]).addcmul_(choices[:rows], temperature, value=2)
        by_log_deviation = (
            (by_mean * spread[:rows]).sub_(temperature).mul_(raw[:rows] == log_deviations[:rows])
        )
        gradient = torch.cat([by_mean, by_log_deviation], 1).div_(rows)[None]
        tape = Tape(*([part[:, :rows] for part in parts] for parts in actor_tape))
        self._actor.descend(self._adams["actor"], tape, gradient, pace * recipe.actor_learning_rate)

        # The entropy aimed at is minus one for each action dimension.
        excess = entropies[:rows].mean(0, keepdim=True).add_(self.choices)
        self._adams["temperature"].step(excess, pace * recipe.critic_learning_rate)
        self.targets.weights.lerp_(self.critics.weights, recipe.target_rate)
        self._targets.refresh()
        torch.mean(goals, 0, out=self.mean_value)
