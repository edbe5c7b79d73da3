"""A user's own learner, held to the protocol."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor, nn

from pdmbrl.common.errors import UserError, blamed_on
from pdmbrl.models.descriptions import SequentialDescription
from pdmbrl.nets.mlp import EnsembleMLP
from pdmbrl.nets.sequential import SequentialNetwork
from pdmbrl.policy.learner import Batch, Learner, LearnerSetup
from pdmbrl.runs.stored import cause_of


class OwnLearner(Learner):
    """Fills in what `learner` leaves out, and turns its mistakes into messages."""

    def __init__(self, learner: Any) -> None:
        if isinstance(learner, type):
            raise UserError(
                f"learner is the class {learner.__name__}. Pass an instance: {learner.__name__}()."
            )
        self.name = type(learner).__name__
        for needed in ("start", "learn"):
            if not callable(getattr(learner, needed, None)):
                raise UserError(
                    f"learner is a {self.name}, which has no method `{needed}`. A pdmbrl.Learner has "
                    "start(setup), which returns the actor, and learn(batch, updates)."
                )
        self._learner = learner
        self.keys = getattr(learner, "keys", None)

    def start(self, setup: LearnerSetup) -> nn.Module:
        with blamed_on(f"{self.name}.start"), torch.enable_grad():
            built = self._learner.start(setup)
        self.updates_per_batch = getattr(self._learner, "updates_per_batch", Learner.updates_per_batch)
        if type(self.updates_per_batch) is not int or self.updates_per_batch < 1:
            raise UserError(f"{self.name}.updates_per_batch must be a whole number above 0. Correct it.")
        if not isinstance(built, nn.Module):
            raise UserError(
                f"{self.name}.start must return the actor, an nn.Sequential, not {type(built).__name__}."
            )
        self._actor = built if isinstance(built, EnsembleMLP) else SequentialNetwork(built)
        with blamed_on(f"The actor of {self.name}, given observations [2, {setup.observation_dim}],"):
            outputs = self._actor(torch.zeros(2, setup.observation_dim, device=setup.compute.device))
        if outputs.shape[-1] not in (setup.action_dim, 2 * setup.action_dim):
            raise UserError(
                f"The actor of {self.name} has {outputs.shape[-1]} outputs. Give it setup.action_dim = "
                f"{setup.action_dim}, for the means, or twice that with the log-deviations."
            )
        return self._actor

    def learn(self, batch: Batch, updates: range) -> dict[str, float]:
        with blamed_on(f"{self.name}.learn"), torch.enable_grad():
            reported = self._learner.learn(batch, updates)
        if not all(tensor.isfinite().all() for tensor in self._actor.state_dict().values()):
            raise UserError(
                f"The actor of {self.name} is not finite after update {updates.stop}. Lower its learning "
                "rate; from=RUN reuses a finished world model."
            )
        if not isinstance(reported, Mapping | None):
            raise UserError(
                f"{self.name}.learn must return None, or figures by name such as {{'loss': 0.1}}."
            )
        with blamed_on(f"Reading the figures of {self.name}.learn", "Make each of them one number."):
            return {str(name): torch.as_tensor(value).item() for name, value in (reported or {}).items()}

    def values(self, observations: Tensor) -> Tensor:
        with blamed_on(f"{self.name}.values", "policy.penalty=value needs one finite value for each row."):
            values = self._learner.values(observations).detach().reshape(len(observations)).float()
            if not values.isfinite().all():
                raise ValueError("a value is not finite")
            return cast(Tensor, values)

    def state(self) -> dict[str, Tensor]:
        with blamed_on(f"{self.name}.state", "Make it return tensors by name."):
            tensors = self._learner.state() if hasattr(self._learner, "state") else {}
            return {f"learner.{name}": tensor.detach() for name, tensor in tensors.items()}

    def try_out(self, setup: LearnerSetup) -> None:
        """Start, and learn once from made-up steps, so that a mistake shows before any budget is spent."""
        if setup.recipe.anchor is None:  # It will follow a release, and there is none yet.
            setup = replace(setup, recipe=replace(setup.recipe, anchor=1.0))
        steps, rollouts = setup.recipe.rollout_steps, setup.recipe.rollouts
        device, generator = setup.compute.device, setup.generator

        def normal(*size: int) -> Tensor:
            return torch.randn(steps, rollouts, *size, generator=generator, device=device)

        noise, ended = normal(setup.action_dim), normal() > 2
        observations, next_observations = normal(setup.observation_dim), normal(setup.observation_dim)
        discounts = setup.recipe.discount * ~ended
        with torch.random.fork_rng(devices=[]):
            self.start(setup)
            batch = Batch(observations, noise, noise.tanh(), normal(), discounts, ended, next_observations)
            self.learn(batch, range(1))
            self.state()
            if setup.recipe.penalty == "value":
                self.values(observations[0])
            if isinstance(self._actor, SequentialNetwork):
                self._check_storable(self._actor, observations[0])

    @torch.no_grad()
    def _check_storable(self, actor: SequentialNetwork, observations: Tensor) -> None:
        """Whoever opens the release gets the actor's layers and weights, and must find the same actions."""
        try:
            stored = SequentialDescription.model_validate(actor.description()).build().to(observations.device)
        except ValueError as error:
            raise UserError(
                f"A release cannot hold the actor of {self.name} ({cause_of(error)}). Change that layer."
            ) from error
        unmatched = stored.load_state_dict(actor.state_dict(), strict=False)
        if any(unmatched) or not torch.allclose(stored(observations), actor(observations), atol=1e-6):
            raise UserError(
                f"The actor of {self.name} has hooks, weight normalisation or pruning, and a release holds "
                "only its layers and their plain weights. Remove those."
            )
