"""The gradient of the Bradley-Terry loss for each comparison, or its mean for each user. Sensitive."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from pdmbrl.data.preferences.pairs import Floats, Segments
from pdmbrl.models.reward import RewardModel
from pdmbrl.privacy.contributions import Rows
from pdmbrl.privacy.units import Indices, Units
from pdmbrl.privacy.updates import LocalTraining, Objective, unit_updates
from pdmbrl.rewards.features import Vector, step_features, step_signs

Gradients = Callable[[Tensor, Indices, np.random.Generator], Rows]
"""From the weights and the sorted units that were sampled, to those units' gradients."""


def linear_gradients(x: Floats, labels: Vector, owners: Indices | None = None) -> Gradients:
    """For differences `x` [pairs, features]. With sorted `owners` [pairs], a unit is an owner."""
    rows = Rows.of(x)
    inputs, targets = torch.from_numpy(rows.directions), torch.from_numpy(labels).float()
    sizes = None if owners is None else torch.from_numpy(np.bincount(owners))
    places = torch.arange(len(x))

    def gradients(weights: Tensor, sampled: Indices, rng: np.random.Generator) -> Rows:
        if sizes is None:
            chosen = slice(None) if len(sampled) == len(x) else sampled
            residuals = (inputs[chosen] @ weights).sigmoid_() - targets[chosen]
            return Rows(residuals.numpy(), rows.directions[chosen], rows.lengths[chosen])
        residuals = (inputs @ weights).sigmoid_().sub_(targets)
        starts = sizes.cumsum(0) - sizes
        sums = torch.nn.functional.embedding_bag(
            places, inputs, starts, mode="sum", per_sample_weights=residuals
        )
        return Rows.of((sums / sizes[:, None]).numpy()[sampled])

    return gradients


def network_objective(
    segments: Segments, labels: Vector, shares: Vector, owners: Indices, model: RewardModel
) -> Objective:
    """The loss as DP-FedAvg takes it. `labels`, their `shares` of the loss, and `owners` are [pairs]."""
    inputs = torch.from_numpy(step_features(segments, model)).flatten(1, 2)
    targets = torch.from_numpy(
        np.column_stack([step_signs(segments).reshape(len(labels), -1), labels, shares])
    ).float()

    def gather(rows: Indices) -> tuple[Tensor, Tensor]:
        chosen = torch.from_numpy(rows)
        return inputs[chosen].flatten(1, 2), targets[chosen]

    def gradient(outputs: Tensor, gathered: Tensor) -> Tensor:
        signs, label, share = gathered[..., :-2], gathered[..., -2:-1], gathered[..., -1:]
        logits = (outputs.view_as(signs) * signs).sum(-1, keepdim=True)
        return (share * (logits.sigmoid() - label) * signs).view_as(outputs)

    return Objective(Units.from_owners(owners, int(owners.max()) + 1), gather, gradient)


def network_gradients(objective: Objective, model: RewardModel, batch_size: int) -> Gradients:
    """The per-unit gradients of DP-FedAvg as flat vectors, for mechanisms that compare units."""
    network, local = model.network, LocalTraining(batch_size=batch_size)

    def gradients(weights: Tensor, sampled: Indices, rng: np.random.Generator) -> Rows:
        assert weights is network.weights
        chunks = [torch.zeros(0, len(weights))]
        for layers, real in unit_updates(network, objective, local, sampled, rng, torch.float32):
            chunks.append(torch.cat([part[0].flatten(1) for layer in layers for part in layer], 1)[real])
        return Rows.of(torch.cat(chunks).numpy())

    return gradients


def grouped(gradients: Gradients, owners: Indices) -> Gradients:
    """Samples owners, but keeps one row for each of their comparisons."""
    population = int(owners.max()) + 1

    def of_rows(weights: Tensor, sampled: Indices, rng: np.random.Generator) -> Rows:
        chosen = np.zeros(population, dtype=bool)
        chosen[sampled] = True
        return gradients(weights, np.flatnonzero(chosen[owners]), rng)

    return of_rows
