"""Natural steps where there is no noise to slow them down."""

import numpy as np
import pytest
import torch

from pdmbrl.nets.mlp import EnsembleMLP
from pdmbrl.privacy.mechanisms import GaussianPlan
from pdmbrl.privacy.servers import Server
from pdmbrl.privacy.units import Units
from pdmbrl.privacy.updates import LocalTraining, Objective
from tests.references import seeded, trainer_of

UNITS, ROWS, INPUTS, OUTPUTS = 8, 256, 12, 8


def made_up(count, seed):
    return torch.randn(count, INPUTS, generator=seeded(seed))


def fitted(inputs, targets, seed, rounds):
    network = EnsembleMLP(1, (INPUTS, 96, 96, 96, OUTPUTS), "silu", seeded(seed))
    objective = Objective(
        Units.from_owners(np.arange(UNITS * ROWS) // ROWS, UNITS),
        lambda rows: (inputs[rows], targets[rows]),
        lambda found, wanted: (found - wanted).clamp(-0.2, 0.2),
    )
    plan, server = GaussianPlan("dynamics", "trajectory", 0.0, 1.0, rounds), Server("natural", 0.15)
    trainer_of(plan, UNITS, local=LocalTraining(0, ROWS), server=server).fit(network, objective)
    return network


@pytest.mark.parametrize("seed", range(3))
def test_a_deep_network_comes_close_to_a_smooth_function(seed):
    inputs = made_up(UNITS * ROWS, 100)
    targets = (inputs[:, :OUTPUTS] + 0.5 * inputs[:, -1:]).sin() + 1
    network = fitted(inputs, targets, seed, rounds=60)
    assert (network(inputs)[0] - targets).abs().mean() < 0.15


def test_with_nothing_to_learn_it_stays_at_the_middle():
    inputs = made_up(UNITS * ROWS, 100)
    network = fitted(inputs, torch.zeros(len(inputs), OUTPUTS), 0, rounds=200)
    assert network(made_up(1000, 101)).abs().mean() < 0.02
