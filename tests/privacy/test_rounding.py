"""However many units there are, rounding must not let one move a sum by more than its bound."""

from functools import partial

import numpy as np
import pytest
import torch

from pdmbrl.nets.dense import build
from pdmbrl.nets.dense.sums import add_scaled_rows
from pdmbrl.nets.mlp import EnsembleMLP
from pdmbrl.privacy.gate import clipping_scales
from pdmbrl.privacy.mechanisms import GaussianPlan
from pdmbrl.privacy.units import Units
from pdmbrl.privacy.updates import LocalTraining, Objective, Updates
from pdmbrl.rewards.gradients import linear_gradients
from pdmbrl.rewards.means import ClippedMean
from pdmbrl.rewards.private_fits import selection_scores
from tests.references import clipped_sum, gate_of, seeded, trainer_of

PLAN = GaussianPlan("test", "comparison", 0.0)


def alike(rows, size):
    """They pull the same way, so their sum grows as fast as it can."""
    return np.random.default_rng(1).uniform(1, 2, (rows, size)).astype(np.float32)


@pytest.mark.parametrize("size", [1, 3, 8])
def test_one_comparison_among_a_million(size):
    x, weights = alike(1_000_003, size), torch.full((size,), 0.1)
    without, with_it = (
        ClippedMean(gate_of(PLAN), "test", len(part), 0.3).release(
            partial(linear_gradients(part, np.zeros(len(part))), weights)
        )
        / 0.3
        for part in (x[1:], x)
    )
    assert 0.999 < np.linalg.norm(with_it - without) <= 1


def test_one_comparison_among_a_million_that_choose_a_support():
    x = alike(1_000_003, 3) ** 4 / 4
    x[0] = 1
    (without, bound), (with_it, _) = (
        selection_scores(part, np.zeros(len(part)), np.zeros(3), 1.0) for part in (x[1:], x)
    )
    assert np.abs(with_it - without) == pytest.approx(bound, rel=1e-7)


def test_one_unit_in_a_round_of_half_a_million():
    inputs, network = torch.from_numpy(alike(500_001, 3)), EnsembleMLP(1, (3, 1))
    objective = Objective(
        Units.from_owners(np.arange(len(inputs)), len(inputs)),
        lambda rows: (inputs[rows], inputs[rows]),
        lambda outputs, _: torch.ones_like(outputs),
    )
    trainer = trainer_of(PLAN, 1.0, local=LocalTraining(batch_size=1))
    without, with_it = (clipped_sum(trainer, network, objective, first) for first in (1, 0))
    assert 0.999 < (with_it - without).norm() <= 1


@pytest.mark.parametrize("has_kernels", [True, False], ids=["C", "PyTorch"])
@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 70, 2500), (2, 5000, 7)], ids=str)
def test_scaled_rows_add_up_as_in_float64(shape, has_kernels, monkeypatch):
    if not has_kernels:
        monkeypatch.setattr(build, "library", lambda: None)
    values = torch.randn(shape[1], shape[0], shape[2] + 1, generator=seeded()).transpose(0, 1)[..., 1:]
    scales, totals = torch.rand(shape[:2], generator=seeded()).double(), torch.ones(shape[::2]).double()
    add_scaled_rows(totals, values, scales)
    expected = 1 + np.einsum("mr,mrw->mw", scales.numpy(), values.double().numpy())
    np.testing.assert_allclose(totals, expected, rtol=0, atol=1e-11)


def normalised(weights, biases, per_layer=False):
    """One unit's update [1, 1, rows, columns] to a network of one layer, as it is added to a sum."""
    network = EnsembleMLP(1, weights.shape[2:])
    update = Updates(network, [(weights, biases)], torch.ones(1, dtype=torch.bool), per_layer)
    return update.added_to(torch.zeros(len(network.weights)).double(), clipping_scales(update, 1.0, True))


@pytest.mark.parametrize("per_layer", [False, True], ids=["flat", "per layer"])
@pytest.mark.parametrize("size", [1e-30, 1e-20, 1e-8, 1.0, 1e15, 1e30])
def test_the_bound_survives_rounding_in_a_wide_layer(size, per_layer):
    """Equal values are the worst case for a float32 sum of squares."""
    update = torch.full((1, 1, 509, 512), 1.1 * size), torch.full((1, 1, 1, 512), size)
    assert normalised(*update, per_layer).norm() <= 1


@pytest.mark.parametrize("value", [0.3, 1.1, 1.7])
def test_the_norm_of_one_very_long_row(value):
    assert 0.999 < normalised(torch.full((1, 1, 2_000_003, 1), value), torch.zeros(1, 1, 1, 1)).norm() <= 1


def test_the_callers_autocast_does_not_reach_the_sum():
    update = torch.randn(1, 1, 64, 64, generator=seeded())
    with torch.autocast("cpu"):
        total = normalised(update, torch.zeros(1, 1, 1, 64))[: update.numel()]
    torch.testing.assert_close(
        total / total.norm(), (update.flatten() / update.norm()).double(), rtol=1e-5, atol=0
    )
    assert 0.999 < total.norm() <= 1
