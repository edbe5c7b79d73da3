"""An ensemble drawn around one network."""

import pytest
import torch

from pdmbrl.models.dynamics import Dynamics
from pdmbrl.privacy.curvature import Probes, draws_around
from tests.references import random_network, seeded


def on_a_plane(count: int, seed: int) -> torch.Tensor:
    return torch.randn(count, 4, generator=seeded(seed)) * torch.tensor([1.0, 1.0, 0.0, 0.0])


def test_draws_agree_with_the_network_near_the_probes_and_disagree_away_from_them() -> None:
    network = random_network(1, (4, 24, 24, 3))
    ensemble = network.stacked(draws_around(network, Probes(on_a_plane, 3), pairs=4, seed=0))
    near = on_a_plane(500, 1)
    away = near + torch.tensor([0.0, 0.0, 0.5, 0.0])
    assert ensemble.members == 8
    assert (ensemble(near).mean(0) - network(near)[0]).abs().mean() < 0.012
    assert ensemble(away).std(0).mean() > 5 * ensemble(near).std(0).mean() > 0


@pytest.mark.parametrize("draw", [0, 1, 5])
def test_one_draw_is_that_group_of_the_whole_ensemble(draw: int) -> None:
    dynamics = Dynamics(random_network(6, (3, 8, 4)))
    dynamics.draws = 3
    states, actions = torch.randn(9, 3, generator=seeded()).split([2, 1], 1)
    first = 2 * (draw % 3)
    for part, whole in zip(
        dynamics(states, actions, torch.float32, draw), dynamics(states, actions, None), strict=True
    ):
        torch.testing.assert_close(part, whole[first : first + 2])
